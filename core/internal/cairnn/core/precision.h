#pragma once

#include <string_view>

#include "cairnn/core/device.h"

namespace cairnn {

constexpr std::string_view name_of(Precision precision) {
  return precision == Precision::fp32 ? "fp32" : (precision == Precision::tf32 ? "tf32" : "bf16");
}

/// How far a result may lie from one in strict fp32, as a share of the latter's largest value,
/// before it counts as wrong and not as rounded. A false alarm would bar a sound GPU or kernel, and
/// a real fault is off by tens of percent, so each leaves room for many roundings in a row.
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
