// The parts of a zip archive's directory that libzip does not tell or check. Its own strict mode
// refuses archives that NumPy writes, and reads every entry's header just to list them.

#pragma once

#include <cstdint>
#include <string>

#include "files/bytes.h"

namespace cairnn::ckpt {

struct ZipEnd {
  std::uint64_t directory_offset = 0;
  std::uint64_t directory_bytes = 0;
  std::uint64_t bytes_after = 0;
};

/// All zero if the file has no such records. Throws Unsupported for a directory over the limit,
/// which libzip would load, and for several archives in a row, of which it would read one.
ZipEnd read_zip_end(const Bytes& file);

struct ListedEntry {
  std::string name;
  std::uint64_t header_offset = 0;
};

ListedEntry next_listed_entry(Cursor& directory);

/// No checksum covers a name, but the entry's own header has a second copy.
void check_entry_name(const Bytes& file, const ListedEntry& entry);

}  // namespace cairnn::ckpt
