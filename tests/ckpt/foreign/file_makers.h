#pragma once

#include <cstdint>
#include <string>

namespace cairnn::testing {

inline std::string little_endian(std::uint64_t number, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

inline std::string repeated(const std::string& piece, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += piece;
  return all;
}

/// Up to where its data starts.
inline std::string safetensors_file(const std::string& header) {
  return little_endian(header.size(), 8) + header;
}

}  // namespace cairnn::testing
