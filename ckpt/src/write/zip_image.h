#pragma once

#include <span>
#include <string>
#include <vector>

#include "cairnn/ckpt/writer.h"
#include "write/layout.h"

namespace cairnn::ckpt {

/// Lays out a whole zip archive in a snapshot's buffer, so that it goes to the disk in one write.
class ZipImage {
 public:
  /// Throws InputError for a name that is empty, too long or repeated.
  explicit ZipImage(std::span<const ZipEntry> entries);

  const SlotLayout& layout() const { return layout_; }
  std::uint64_t file_bytes() const { return file_bytes_; }

  /// Adds the headers, checksums and directory to a buffer that holds the entries' contents.
  void complete(std::byte* buffer) const;

 private:
  struct Member {
    std::string name;
    std::uint64_t header_offset;
    std::uint64_t offset;
    std::uint64_t bytes;
  };

  std::vector<Member> members_;
  std::uint64_t directory_offset_ = 0;
  std::uint64_t file_bytes_ = 0;
  SlotLayout layout_;
};

}  // namespace cairnn::ckpt
