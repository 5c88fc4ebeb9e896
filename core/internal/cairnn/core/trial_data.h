#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "cairnn/core/device.h"

namespace cairnn {

/// Makes and owns the tensors of a problem on which a device's results are checked. The same calls
/// give the same values on any device and in any process.
class TrialData {
 public:
  /// Noise is a whole number of thousandths, up to `spread` of them either way.
  TrialData(Stream& stream, std::function<Memory(std::size_t)> allocate, int spread)
      : stream_(stream), allocate_(std::move(allocate)), spread_(spread) {}

  /// It holds a copy of `values`, or else zeros.
  Tensor tensor(const Shape& shape, DType dtype = DType::f32, const void* values = nullptr) {
    Tensor made{nullptr, dtype, shape};
    made.data = memory_.emplace_back(allocate_(made.bytes())).get();
    values ? stream_.upload(made.data, values, made.bytes())
           : stream_.zero(made.data, made.bytes());
    return made;
  }

  Tensor noise(const Shape& shape, float scale = 1) {
    std::vector<float> values(shape.elements());
    for (float& value : values)
      value = scale * static_cast<float>(draw(2 * spread_ + 1) - spread_) / 1000;
    return tensor(shape, DType::f32, values.data());
  }

  /// 1 and -1 in turns.
  Tensor signs(std::int64_t count) {
    std::vector<float> values(count);
    for (std::int64_t i = 0; i < count; ++i) values[i] = i % 2 == 0 ? 1 : -1;
    return tensor({count}, DType::f32, values.data());
  }

  Tensor ids(const Shape& shape, std::int64_t limit) {
    std::vector<std::int32_t> values(shape.elements());
    for (std::int32_t& value : values) value = draw(limit);
    return tensor(shape, DType::i32, values.data());
  }

  std::vector<float> download(const Tensor& from) {
    std::vector<float> values(from.elements());
    stream_.download(values.data(), from.data, from.bytes());
    stream_.synchronize();
    return values;
  }

 private:
  std::int32_t draw(std::int64_t limit) {
    seed_ = seed_ * 1664525U + 1013904223U;
    return static_cast<std::int32_t>((seed_ >> 8) % limit);
  }

  Stream& stream_;
  std::function<Memory(std::size_t)> allocate_;
  int spread_;
  std::uint32_t seed_ = 1;
  std::vector<Memory> memory_;
};

}  // namespace cairnn
