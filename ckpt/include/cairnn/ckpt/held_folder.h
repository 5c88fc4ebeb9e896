#pragma once

#include <memory>

#include "cairnn/ckpt/error.h"
#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

class HeldFiles;

/// A writer's folder was deleted, moved or replaced, so it changes nothing more.
class FolderLostError : public Error {
 public:
  using Error::Error;
};

/// A folder that is held open, so that nothing written through it can reach another folder that
/// takes its path. Once the path no longer names it, it is lost for good, and takes no more
/// changes. Copies share the hold, and any thread may use them.
class HeldFolder {
 public:
  /// The folder must exist. A relative path keeps its meaning if the working directory changes.
  explicit HeldFolder(const Path& folder);

  const Path& path() const;
  /// Whether it has been deleted, moved or replaced. It costs a few system calls.
  bool lost() const;
  /// Throws FolderLostError if it is lost.
  void check() const;

  /// Paths that begin with path() lead into the held folder, and each change makes the check.
  FileSystem& files() const;
  /// For openat and its kin, after a check. It is -1 on a FileSystem other than the system's.
  int descriptor() const;

 private:
  friend class Manager;
  explicit HeldFolder(std::shared_ptr<HeldFiles> files);

  std::shared_ptr<HeldFiles> files_;
};

}  // namespace cairnn::ckpt
