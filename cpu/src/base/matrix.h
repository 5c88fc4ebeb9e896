#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cairnn/core/tensor.h"

namespace cairnn::cpu {

using Index = std::int64_t;

/// The floats in a cache line.
constexpr Index kLine = 16;

constexpr Index divide_up(Index count, Index grain) { return (count + grain - 1) / grain; }
constexpr Index round_up(Index count, Index grain) { return divide_up(count, grain) * grain; }

/// A row stride of an odd number of cache lines, so that a column spreads over all cache sets.
constexpr Index padded_stride(Index columns) { return (divide_up(columns, kLine) | 1) * kLine; }

/// A view of rows that are `stride` floats apart. A null one stands for an absent argument.
struct Matrix {
  float* data = nullptr;
  Index stride = 0;

  explicit operator bool() const { return data != nullptr; }
  float* row(Index index) const { return data + index * stride; }
  Matrix from(Index first_row, Index first_column = 0) const {
    return data == nullptr ? Matrix{} : Matrix{row(first_row) + first_column, stride};
  }
};

inline Matrix matrix_of(const Tensor& tensor) {
  return tensor ? Matrix{tensor.as(), tensor.columns()} : Matrix{};
}

inline void copy_rows(Matrix from, Index rows, Index columns, Matrix to) {
  for (Index i = 0; i < rows; ++i) std::memmove(to.row(i), from.row(i), columns * sizeof(float));
}

inline void zero_rows(Matrix matrix, Index rows, Index columns) {
  for (Index i = 0; i < rows; ++i) std::fill_n(matrix.row(i), columns, 0.0F);
}

struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
};

/// One of `parts` nearly equal shares of [0, count), cut at multiples of `grain`. It may be empty.
constexpr Range share(Index count, Index parts, Index part, Index grain = 1) {
  const Index grains = divide_up(count, grain);
  return {std::min(count, grains * part / parts * grain),
          std::min(count, grains * (part + 1) / parts * grain)};
}

/// Tasks laid out over the rows and columns of a result.
struct Grid {
  int row_parts = 1;
  int column_parts = 1;

  int tasks() const { return row_parts * column_parts; }
  Range rows(int task, Index count, Index grain = 1) const {
    return share(count, row_parts, task / column_parts, grain);
  }
  Range columns(int task, Index count, Index grain = 1) const {
    return share(count, column_parts, task % column_parts, grain);
  }
};

/// Visits `range` in nearly equal blocks of at most `limit`, which is a multiple of `grain`.
template <class Visit>
void for_blocks(Range range, Index limit, Index grain, const Visit& visit) {
  Index size = range.size();
  if (size > limit) size = round_up(divide_up(size, divide_up(size, limit)), grain);
  for (Index begin = range.begin; begin < range.end; begin += size) {
    visit(Range{begin, std::min(begin + size, range.end)});
  }
}

}  // namespace cairnn::cpu
