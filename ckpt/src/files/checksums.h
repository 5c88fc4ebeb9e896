// Checksumming many runs of bytes on several threads, while they are read or copied.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "files/bytes.h"

namespace cairnn::ckpt {

/// Handles the bytes from `begin` to `end` of one run, and returns their checksum.
using PartWork =
    std::function<std::uint32_t(std::size_t run, std::uint64_t begin, std::uint64_t end)>;

/// Shares runs of these sizes among `threads` threads, of which the caller's is one, and returns
/// each run's checksum. No thread is left when it returns or throws.
std::vector<std::uint32_t> work_in_shares(std::span<const std::uint64_t> sizes, std::size_t threads,
                                          const PartWork& work);

struct FileRange {
  const Bytes* file;
  std::uint64_t offset, bytes;
  std::byte* out;  ///< where they go; null if only their checksum is wanted
};

/// Reads the ranges, which must not overlap in memory, and returns their checksums. It is fastest
/// if they come in the order of the files.
std::vector<std::uint32_t> read_with_checksums(std::span<const FileRange> ranges);

}  // namespace cairnn::ckpt
