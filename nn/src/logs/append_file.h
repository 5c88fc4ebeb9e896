#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "cairnn/ckpt/held_folder.h"

namespace cairnn::logs {

using Warn = std::function<void(const std::string&)>;

/// A log that gains whole records or nothing. A log is not worth a run, so no failure throws: the
/// record is dropped, the first failure in a row gives a warning, and the next record tries again.
/// Once its folder is lost, it writes nothing, and leaves it to the run to say why.
class AppendFile {
 public:
  /// The file `name` and its subfolders are made in `folder` with the first record. An empty file
  /// first gets `header`.
  AppendFile(ckpt::HeldFolder folder, std::filesystem::path name, Warn warn,
             std::string header = {});
  ~AppendFile();
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;

  /// Unbuffered, so that a kill loses nothing. Returns whether the record was written.
  bool append(std::string_view record);

 private:
  /// An editor saves by replacing the file, and a log may be rotated or removed.
  bool has_its_name() const;
  /// Returns 0 or an errno.
  int try_append(std::string_view record);

  ckpt::HeldFolder folder_;
  std::filesystem::path name_;
  Warn warn_;
  std::string header_;
  int descriptor_ = -1;
  bool failing_ = false;
};

/// Shortens the log `name` of `folder` to `size` bytes, or warns.
void cut_log(const ckpt::HeldFolder& folder, const std::filesystem::path& name, std::uintmax_t size,
             const Warn& warn);

}  // namespace cairnn::logs
