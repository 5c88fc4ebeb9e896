#pragma once

#include <string>
#include <vector>

#include "foreign/arrays/stored_array.h"

namespace cairnn::ckpt {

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
