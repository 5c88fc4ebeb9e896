#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "format/source.h"

namespace cairnn::ckpt {

struct SafetensorsEntry {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  std::uint64_t begin = 0;  ///< from the start of the data
  std::uint64_t end = 0;
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;  ///< in the order of their data
  std::map<std::string, std::string> metadata;
  std::vector<LeftOut> left_out;

  std::uint64_t data_bytes() const { return entries.empty() ? 0 : entries.back().end; }
  /// Adds a tensor whose data follows that of the others.
  void append(const std::string& name, DType dtype, const Shape& shape) {
    entries.push_back({name, dtype, shape, data_bytes(), data_bytes() + byte_size(dtype, shape)});
  }
};

/// Parses the JSON of a file that has `data_bytes` after it. Gaps, overlaps, repeated keys and
/// trailing bytes are DamagedError, and what is over a limit is Unsupported. An entry of an unknown
/// type is opaque.
SafetensorsHeader parse_safetensors_header(std::string_view json, std::uint64_t data_bytes,
                                           std::size_t tensors_before = 0);

/// The length and the JSON, padded with spaces to a multiple of `alignment`.
std::string encode_safetensors_header(const SafetensorsHeader& header, std::size_t alignment);

/// Whether a file that starts with these bytes (nine are enough) is meant as safetensors.
bool looks_like_safetensors(std::string_view start);

/// `tensors_before` are those of earlier shards, which count towards the limit.
std::unique_ptr<Source> open_safetensors(FileSystem& files, const Path& file,
                                         std::size_t tensors_before = 0);

}  // namespace cairnn::ckpt
