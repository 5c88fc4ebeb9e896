#pragma once

#include <cstdint>

namespace cairnn {

/// Word `index` of the SplitMix64 sequence that starts at `key`. Being a pure function, it gives
/// independent keys and random numbers with no generator state to save.
constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t index) {
  std::uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/// Uniform in [0, 1).
constexpr double unit_interval(std::uint64_t bits) {
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

}  // namespace cairnn
