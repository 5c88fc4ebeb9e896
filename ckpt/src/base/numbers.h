#pragma once

#include <span>

#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

/// Whether HostTensor::to_doubles takes the type.
bool has_doubles(DType dtype);
/// One element, which need not be aligned, of a type that has doubles.
double element_value(DType dtype, const std::byte* element);

/// Whether round_into takes the type: F16, BF16, F32 and F64.
bool can_round_into(DType dtype);
/// Stores each value, rounded once to the nearest (ties to even).
void round_into(DType dtype, std::span<const double> values, std::byte* out);

/// In place, for a little-endian number of any width.
void negate_integer(std::span<std::byte> number);

}  // namespace cairnn::ckpt
