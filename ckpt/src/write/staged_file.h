#pragma once

#include <memory>
#include <span>

#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {

/// A file that replaces `target` whole or not at all, in a folder that others may write to.
class StagedFile {
 public:
  StagedFile(FileSystem& files, Path target);

  /// Writes and syncs it under a hidden name. `pages` are as for write_pages.
  void write(std::span<const std::byte> pages, std::size_t size);
  /// Once it returns, a power cut cannot lose the file.
  void publish();

 private:
  void clear_abandoned();
  void discard();

  FileSystem& files_;
  Path target_;
  Path staging_;
  std::shared_ptr<void> lock_;
};

}  // namespace cairnn::ckpt
