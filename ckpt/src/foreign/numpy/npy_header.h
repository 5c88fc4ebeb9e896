#pragma once

#include "foreign/arrays/stored_array.h"

namespace cairnn::ckpt {

inline constexpr std::uint64_t kMaxNpyHeaderBytes = 1 << 20;

struct NpyHeader {
  StoredArray array;
  std::uint64_t data_start = 0;
};

/// Reads the start of a ".npy" file of version 1 to 3. Throws Malformed or Unsupported.
NpyHeader parse_npy_header(const Bytes& file);

}  // namespace cairnn::ckpt
