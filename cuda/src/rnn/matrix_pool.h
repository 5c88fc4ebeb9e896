#pragma once

#include <algorithm>
#include <vector>

#include "runtime/context.h"

namespace cairnn::cuda {

/// Owns the dense matrices of a plan or a pass. One of no columns stands for an absent one.
class MatrixPool {
 public:
  explicit MatrixPool(Context& context) : context_(context) {}

  void* zero_bytes(std::size_t bytes) {
    memory_.push_back(context_.gpu().allocate(bytes));
    context_.stream().zero(memory_.back().get(), bytes);
    return memory_.back().get();
  }
  Matrix zeros(std::int64_t rows, std::int64_t columns) {
    if (columns == 0) return {nullptr, rows, 0, 0};
    return {static_cast<float*>(zero_bytes(rows * columns * sizeof(float))), rows, columns,
            columns};
  }

 private:
  Context& context_;
  std::vector<Memory> memory_;
};

inline Tensor tensor_of(const Matrix& dense, const Shape& shape, DType dtype = DType::f32) {
  return {dense.data, dtype, shape};
}

/// Fills `to` with `state`, and with zeros where that is absent or ends.
inline void start_from(Context& context, const Tensor& state, const Matrix& to) {
  const std::size_t given = state ? state.bytes() : 0;
  context.stream().copy(to.data, state.data, given);
  context.stream().zero(to.data + given / sizeof(float),
                        to.rows * to.columns * sizeof(float) - given);
}

/// Fills `to`, if it is there, from the start of `from`.
inline void copy_to(Context& context, const Matrix& from, const Tensor& to) {
  if (to) context.stream().copy(to.data, from.data, to.bytes());
}

}  // namespace cairnn::cuda
