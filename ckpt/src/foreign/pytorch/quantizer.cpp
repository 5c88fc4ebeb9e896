#include "foreign/pytorch/quantizer.h"

#include <algorithm>
#include <utility>

#include "base/numbers.h"

namespace cairnn::ckpt {

DType Dequantizer::result_type(DType integers) {
  return dtype_bits(integers) > 16 ? DType::f64 : DType::f32;
}

Dequantizer::Dequantizer(DType integers, std::vector<double> scales,
                         std::vector<double> zero_points, std::uint64_t run)
    : integers_(integers),
      scales_(std::move(scales)),
      zero_points_(std::move(zero_points)),
      run_(run) {}

void Dequantizer::feed(std::span<const std::byte> integers, const Sink& sink) {
  constexpr std::size_t kBatch = 1 << 16;
  const std::size_t width = dtype_bits(integers_) / 8;
  const DType result = result_type(integers_);
  while (!integers.empty()) {
    std::vector<double> values(std::min(integers.size() / width, kBatch));
    for (double& value : values) {
      const std::size_t channel = position_++ / run_ % scales_.size();
      value =
          (element_value(integers_, integers.data()) - zero_points_[channel]) * scales_[channel];
      integers = integers.subspan(width);
    }
    std::vector<std::byte> rounded(values.size() * dtype_bits(result) / 8);
    round_into(result, values, rounded.data());
    sink(rounded);
  }
}

}  // namespace cairnn::ckpt
