#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "foreign/arrays/stored_array.h"

namespace cairnn::ckpt {

/// Turns a quantized tensor's integers into the numbers that they stand for, as they stream past.
class Dequantizer {
 public:
  /// F32, as PyTorch gives, but F64 where that could not tell all the integers apart.
  static DType result_type(DType integers);

  /// There is a scale and a zero point for each channel, and each channel has `run` elements in a
  /// row. A tensor with one scale is one channel.
  Dequantizer(DType integers, std::vector<double> scales, std::vector<double> zero_points,
              std::uint64_t run);

  /// `integers` has whole elements.
  void feed(std::span<const std::byte> integers, const Sink& sink);

 private:
  DType integers_;
  std::vector<double> scales_, zero_points_;
  std::uint64_t run_;
  std::uint64_t position_ = 0;
};

}  // namespace cairnn::ckpt
