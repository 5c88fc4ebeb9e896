#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "cairnn/ckpt/held_folder.h"
#include "files/system_files.h"

namespace cairnn::ckpt {

/// The file system behind a HeldFolder: it passes on every call, but no change once the folder is
/// lost.
class HeldFiles final : public FileSystem {
 public:
  HeldFiles(FileSystem& files, Path folder);

  // These come before another thread uses the object.

  /// The folder is also lost with this subfolder, which must exist.
  void hold_subfolder(const Path& subfolder) { hold({subfolder}); }
  /// The folder is also lost once another writer has taken it, although we have locked this file.
  void hold_lock(const Path& file);

  const Path& folder() const { return folder_; }
  int descriptor() const { return system_ ? system_->descriptor(0) : -1; }
  bool lost();
  void check();

  Kind kind(const Path& path) override { return files_.kind(path); }
  std::vector<std::string> list(const Path& folder) override { return files_.list(folder); }
  std::unique_ptr<ReadFile> open(const Path& file) override { return files_.open(file); }

  std::unique_ptr<WriteFile> create(const Path& file, bool direct) override {
    return checked(file).create(file, direct);
  }
  void make_dir(const Path& folder) override { checked(folder).make_dir(folder); }
  void rename(const Path& from, const Path& to) override { checked(to).rename(from, to); }
  void link(const Path& from, const Path& to) override { checked(to).link(from, to); }
  void remove(const Path& path) override { checked(path).remove(path); }
  void sync_dir(const Path& folder) override { files_.sync_dir(folder); }
  std::shared_ptr<void> lock(const Path& file) override { return checked(file).lock(file); }

 private:
  struct Part {
    Path path;
    bool is_lock = false;
  };

  FileSystem& checked(const Path& changed);
  void hold(Part part);
  bool is_lost(std::size_t part);

  const std::unique_ptr<SystemFiles> system_;  ///< null on a file system of the user's
  FileSystem& files_;
  const Path folder_;
  std::vector<Part> parts_;
  std::string token_;  ///< what we wrote into the folder, where there are no descriptors
  std::atomic<const Part*> lost_part_ = nullptr;
};

}  // namespace cairnn::ckpt
