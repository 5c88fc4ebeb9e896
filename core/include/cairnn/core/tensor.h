#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace cairnn {

enum class DType { f32, i32, i64, u8, u16 };

std::size_t size_of(DType dtype);

/// Up to four sizes, held inline so that making a tensor never allocates.
class Shape {
 public:
  static constexpr int kMaxRank = 4;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes);

  int rank() const { return rank_; }
  std::int64_t operator[](int axis) const { return sizes_[axis]; }
  std::int64_t back() const { return sizes_[rank_ - 1]; }
  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return sizes_.data() + rank_; }
  std::int64_t elements() const;
  /// The same shape with another last size.
  Shape with_back(std::int64_t size) const;
  /// With one axis changed, inserted or taken away.
  Shape with_size(int axis, std::int64_t size) const;
  Shape with_axis(int axis, std::int64_t size) const;
  Shape without_axis(int axis) const;
  /// Such as "[10, 20]".
  std::string to_string() const;

  bool operator==(const Shape&) const = default;

 private:
  std::array<std::int64_t, kMaxRank> sizes_{};
  int rank_ = 0;
};

/// A view of contiguous, row-major memory on a device. It owns nothing, and only a host device's
/// memory may be touched by host code. Sequences are time-major: [steps, streams, features].
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;

  /// False for a default-made tensor, which stands for an absent argument.
  explicit operator bool() const { return data != nullptr; }

  template <class T = float>
  T* as() const {
    return static_cast<T*>(data);
  }
  std::int64_t elements() const { return shape.elements(); }
  std::size_t bytes() const { return static_cast<std::size_t>(elements()) * size_of(dtype); }
  /// Kernels see a tensor as a matrix: the last axis is its columns, and the others its rows.
  std::int64_t columns() const { return shape.back(); }
  std::int64_t rows() const { return columns() == 0 ? 0 : elements() / columns(); }
  /// The part that starts `offset` elements in. Throws InputError if it does not fit.
  Tensor view(std::int64_t offset, const Shape& part) const;
};

}  // namespace cairnn
