#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string_view>

#include "cairnn/core/device.h"

namespace cairnn {

constexpr std::string_view name_of(Precision precision) {
  return precision == Precision::fp32 ? "fp32" : (precision == Precision::tf32 ? "tf32" : "bf16");
}

/// The largest difference, as a share of the largest expected value; infinite for a NaN.
inline double relative_error(std::span<const float> actual, std::span<const float> expected) {
  float largest = std::numeric_limits<float>::min(), difference = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const float apart = std::abs(actual[i] - expected[i]);
    if (std::isnan(apart)) return std::numeric_limits<double>::infinity();
    largest = std::max(largest, std::abs(expected[i]));
    difference = std::max(difference, apart);
  }
  return static_cast<double>(difference) / largest;
}

/// The relative_error against a result in strict fp32 past which one counts as wrong and not as
/// rounded. A false alarm would bar a sound GPU or kernel, and a real fault is off by tens of
/// percent, so each leaves room for many roundings in a row.
constexpr double tolerance_of(Precision precision) {
  switch (precision) {
    case Precision::tf32:
      return 2e-2;  // 20 times 2^-10, since tensor cores may cut their inputs short
    case Precision::bf16:
      return 8e-2;  // 20 times 2^-8; cuDNN also keeps states and gradients in bf16
    case Precision::fp32:
      break;
  }
  return 1e-3;  // twice 2^-11, the worst error of the tanh in cuDNN's persistent kernels
}

}  // namespace cairnn
