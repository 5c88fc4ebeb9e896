#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "cairnn/ckpt/file_system.h"
#include "cairnn/ckpt/mirror.h"
#include "mirror/remote/child_process.h"

namespace cairnn::ckpt {

using FileNames = std::vector<std::string>;
using FileSizes = std::map<std::string, std::uint64_t>;
using FileTexts = std::map<std::string, std::string>;

/// The place where a mirror is. Names are relative to its top, with '/' between their parts, and a
/// `folder` is a checkpoint's. A failure is an Error, as is a call that the stop token cut short.
///
/// Invariant: a folder's manifest arrives after its other files and leaves before them. So without
/// any rename, a folder that has a manifest is whole.
class Remote {
 public:
  /// How many parts the longest name has.
  static constexpr int kDepth = 3;

  virtual ~Remote() = default;

  /// The files that are, or lie below, any of `tops`. Empty if the mirror is yet to be made.
  virtual FileSizes list(const FileNames& tops) = 0;
  /// Small files. Those that are absent are left out.
  virtual FileTexts read(const FileNames& names) = 0;
  virtual void write(const FileTexts& texts) = 0;

  // In these, `files` are named within the folder, and include the manifest.

  /// The folder must have none of the files yet.
  virtual void upload(const Path& local, const std::string& folder, const FileSizes& files) = 0;
  /// Likewise, from another folder of the mirror.
  virtual void duplicate(const std::string& twin, const std::string& folder,
                         const FileSizes& files) = 0;
  /// Into an empty folder, durably.
  virtual void download(const std::string& folder, const Path& local, const FileSizes& files) = 0;
  /// Any other file in the folder stays.
  virtual void remove(const std::string& folder, const FileSizes& files) = 0;
  /// With all that is in it. The manifest goes last, so that a second try finds the rest.
  virtual void rename(const std::string& folder, const std::string& name) = 0;
};

/// A checked destination, which keeps its meaning if the working directory changes.
class Destination {
 public:
  /// Throws InputError. It does not touch the mirror.
  Destination(const std::string& typed, FileSystem& files, const Path& run);

  /// For messages. It holds no secret.
  const std::string& name() const { return typed_; }
  std::unique_ptr<Remote> open(std::stop_token stop = {}) const;

 private:
  std::string typed_;
  FileSystem& files_;
  Path run_;
  Path folder_;  ///< empty for an rclone remote
  Program rclone_;
};

std::unique_ptr<Remote> open_folder_remote(FileSystem& files, const Path& top,
                                           std::stop_token stop);
std::unique_ptr<Remote> open_rclone_remote(const Program& rclone, const std::string& top,
                                           std::stop_token stop);

}  // namespace cairnn::ckpt
