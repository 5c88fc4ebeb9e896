#pragma once

// A GPU's elementary functions are less exact than the host's. These err as far as NVIDIA says that
// they may, in a way that depends on the argument alone, so that results repeat.

#include <bit>
#include <cmath>
#include <cstdint>

namespace cairnn::sim {

/// Moves a result by up to `most` units in its last place. 0, 1 and what is not finite are exact.
inline float off_by_ulps(float exact, std::uint32_t most) {
  if (!std::isnormal(exact) || std::abs(exact) == 1) return exact;
  const auto bits = std::bit_cast<std::uint32_t>(exact);
  return std::bit_cast<float>(bits + (bits * 2654435761U >> 16) % (2 * most + 1) - most);
}

/// The hardware's tanh, which cuDNN's persistent kernels use. Its relative error, bounded by 2^-11,
/// is typically near 1e-5; here it ripples with a mean size of 2e-5.
inline float approximate_tanh(float x) {
  const float exact = std::tanh(x);
  if (std::abs(exact) == 1) return exact;
  const float rough = exact * (1 + 0x1p-15F * std::cos(64 * x));
  return std::abs(rough) > 1 ? exact : rough;
}

}  // namespace cairnn::sim
