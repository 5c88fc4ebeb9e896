#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt::test {

/// A file system in memory that promises no more than POSIX does: data lasts once its file is
/// synced, and a change of names once its folder is. Paths are absolute.
class MemoryFiles final : public FileSystem {
 public:
  /// Called before each operation, with a name such as "create", "append" or "sync_dir". It may
  /// throw IoError or block. For "rename" and "link" the path is the new name.
  std::function<void(const std::string& operation, const Path&)> before;
  /// A sync for which this holds does nothing.
  std::function<bool(const Path&)> ignores_sync;

  MemoryFiles();

  /// What is left if the process is killed now: everything.
  std::unique_ptr<MemoryFiles> after_kill() const;
  /// What is left if the power fails now. Unsynced data is gone, and `survives` decides on each
  /// unsynced change of a folder.
  std::unique_ptr<MemoryFiles> after_power_cut(const std::function<bool()>& survives) const;

  /// A file's bytes, to look at or to damage.
  std::string& contents(const Path& file);
  /// Sorted.
  std::vector<std::string> names(const Path& folder);

  Kind kind(const Path& path) override;
  std::vector<std::string> list(const Path& folder) override;
  std::unique_ptr<ReadFile> open(const Path& file) override;
  std::unique_ptr<WriteFile> create(const Path& file, bool direct) override;
  void make_dir(const Path& folder) override;
  void rename(const Path& from, const Path& to) override;
  void link(const Path& from, const Path& to) override;
  void remove(const Path& path) override;
  void sync_dir(const Path& folder) override;
  std::shared_ptr<void> lock(const Path& file) override;

 private:
  struct Inode;
  class Handle;
  using Ref = std::shared_ptr<Inode>;
  /// As a change, which is atomic, a null inode takes its name away.
  using Entries = std::map<std::string, Ref>;

  std::unique_lock<std::mutex> begin(const std::string& operation, const Path& path);
  Ref find(const Path& path) const;
  Ref existing(const Path& path) const;
  void change(const Path& folder, const Entries& change);
  void add(const Path& path, const Ref& inode);
  std::unique_ptr<MemoryFiles> image(const std::function<bool()>& survives) const;

  mutable std::mutex mutex_;
  Ref root_;
  std::weak_ptr<void> lock_;
};

}  // namespace cairnn::ckpt::test
