#pragma once

#include <bit>
#include <cstdint>

#include "graph/mix.h"

namespace cairnn::lm {

/// A random order of the numbers below `size`, which takes no memory: a table for a list of short
/// lines would be larger than their text. Saved runs depend on its exact values.
class Permutation {
 public:
  /// The numbers in their own order.
  Permutation() = default;
  Permutation(std::int64_t size, std::uint64_t key)
      : size_(size), key_(key), half_bits_(static_cast<int>(std::bit_width(size_) + 1) / 2) {}

  std::int64_t operator[](std::int64_t index) const {
    if (size_ == 0) return index;
    // A Feistel network permutes the numbers of 2 * half_bits_ bits. Following its cycle until that
    // is back in range permutes the range.
    constexpr int kRounds = 6;
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    auto value = static_cast<std::uint64_t>(index);
    do {
      for (int round = 0; round < kRounds; ++round) {
        const std::uint64_t low = value & mask;
        value = (low << half_bits_) |
                (((value >> half_bits_) ^ mix(key_, low * kRounds + round)) & mask);
      }
    } while (value >= size_);
    return static_cast<std::int64_t>(value);
  }

 private:
  std::uint64_t size_ = 0;
  std::uint64_t key_ = 0;
  int half_bits_ = 0;
};

}  // namespace cairnn::lm
