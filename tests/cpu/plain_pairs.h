#pragma once

#include <bit>

#include "base/simd.h"

namespace cairnn::testing {

/// What the bf16 micro-kernel computes, so that its packing is tested on any processor.
inline void multiply_pairs_plainly(const cpu::PanelProduct& product) {
  const auto half = [](float pair, int which) {
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(pair) >> (16 * which) << 16);
  };
  static const cpu::Index lanes = cpu::best_simd().lanes;
  const cpu::Index width = cpu::round_up(product.columns, lanes);
  for (cpu::Index row = 0; row < product.rows; ++row) {
    for (cpu::Index column = 0; column < product.columns; ++column) {
      float sum = product.start ? product.start.row(row)[column] : 0;
      for (cpu::Index k = 0; k < product.depth; ++k) {
        const float left = *product.left.from(row, k).data;
        const float right = product.panel[k * width + column];
        sum += half(left, 0) * half(right, 0) + half(left, 1) * half(right, 1);
      }
      product.result.row(row)[column] = sum;
    }
  }
}

}  // namespace cairnn::testing
