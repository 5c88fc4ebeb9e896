#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "read/catalog.h"

namespace cairnn::ckpt {

/// The text files that describe a run's checkpoints to people and to other tools. Another tool's
/// file of the same name is kept as "<name>.orig", and put back when we have nothing to list.
///
/// A file is replaced whole, so one that grew with each save would make a run's cost quadratic.
/// Hence the caller may list only the newest checkpoints, and a long log takes its lines in
/// batches.
class Indexes {
 public:
  Indexes(FileSystem& files, const Path& run);

  /// `recent` is oldest first, and `best` best first. Files that would not change are not written.
  void update(std::span<const Stored> recent, std::span<const Stored> best);
  bool log_is_behind() const { return !unwritten_lines_.empty(); }
  /// Writes the lines that the log of new bests still lacks.
  void flush_log();
  /// Takes the steps for which `lost` holds out of the log of new bests.
  void trim_log(const std::function<bool(std::int64_t step)>& lost);

 private:
  /// Empty `text` removes our file.
  void set(const Path& path, const std::string& text);
  bool is_ours(const Path& path, const std::string& text) const;
  void log_best(const Stored& best);

  FileSystem& files_;
  Path recent_folder_;
  Path best_folder_;
  std::map<Path, std::string> written_;
  std::string logged_;
  std::vector<std::string> unwritten_lines_;
  std::size_t log_bytes_ = 0;
};

}  // namespace cairnn::ckpt
