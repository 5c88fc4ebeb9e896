#pragma once

#include <string>
#include <vector>

#include "foreign/arrays/stored_array.h"

namespace cairnn::ckpt {

/// libzip holds the whole directory in memory, at up to ten times its size.
inline constexpr std::uint64_t kMaxZipDirectoryBytes = 32 << 20;
inline constexpr std::uint64_t kMaxZipEntries = 250'000;

struct ZipContents {
  /// In the directory's order; names can repeat. They keep the archive open, for one thread at a
  /// time. Reading a compressed one backwards starts it again.
  std::vector<StoredRecord> members;
  std::vector<LeftOut> left_out;
};

/// Reads a zip file's directory through libzip. Throws Malformed or Unsupported.
ZipContents read_zip(const Bytes& file);

/// From the first header, so a cut file has it too. Empty for a file of another kind.
std::string first_name_in_zip(const Bytes& file);

}  // namespace cairnn::ckpt
