#pragma once

#include <map>
#include <vector>

#include "files/bytes.h"

namespace cairnn::ckpt {

/// Where a tensor, or one slice of it, is stored.
struct BundleSlice {
  Shape start;
  Shape shape;
  std::size_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::uint32_t masked_crc = 0;
};

struct BundleTensor {
  DType dtype = DType::opaque;
  bool has_variants = false;  ///< which, like strings, are stored with their lengths
  Shape shape;
  std::vector<BundleSlice> slices;
};

struct BundleIndex {
  std::size_t shards = 0;
  bool big_endian = false;
  std::map<std::string, BundleTensor> tensors;
  std::vector<LeftOut> left_out;
};

/// Parses a TensorFlow ".index" file. Each piece has the size that its type and shape call for.
BundleIndex parse_bundle_index(const Bytes& file);

}  // namespace cairnn::ckpt
