#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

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

/// Fetches a line as its only owner, so that a store need not wait for another core to give it up.
inline void fetch_to_write(const float* line) {
#if defined(__x86_64__)
  // The compiler would use this only if every x86 processor gained from it.
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

/// Starts to bring all that into the L1 cache.
inline void fetch_rows(Matrix matrix, Index rows, Index columns) {
  for (Index i = 0; i < rows; ++i) {
    for (Index k = 0; k < columns; k += kLine) __builtin_prefetch(matrix.row(i) + k);
  }
}

inline void fetch_rows_to_write(Matrix matrix, Index rows, Index columns) {
  for (Index i = 0; matrix && i < rows; ++i) {
    for (Index k = 0; k < columns; k += kLine) fetch_to_write(matrix.row(i) + k);
  }
}

struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Rows that lie in runs with gaps between them, as some units of several gates do. A plain matrix
/// is a single run.
class SpacedRows {
 public:
  SpacedRows(Matrix plain = {}) : first_(plain) {}  // NOLINT(google-explicit-constructor)
  /// A run starts every `pitch` rows of `first`.
  SpacedRows(Matrix first, Index run, Index pitch) : first_(first), run_(run), pitch_(pitch) {}

  explicit operator bool() const { return static_cast<bool>(first_); }
  /// A row, and those that follow it in its run.
  Matrix at(Index row) const {
    row = wrapped(row);
    return first_.from(row < run_ ? row : row / run_ * pitch_ + row % run_);
  }
  SpacedRows below(Index rows) const {
    SpacedRows rest = *this;
    rest.skipped_ += rows;
    return rest;
  }
  /// The same, but row 0 comes again after `count` rows. It precedes any `below`.
  SpacedRows repeating(Index count) const {
    SpacedRows ring = *this;
    ring.wrap_ = count;
    return ring;
  }
  /// Calls visit(some, at(some.begin)) for each run's part of `rows`.
  template <class Visit>
  void for_runs(Range rows, const Visit& visit) const {
    for (Index row = rows.begin; row < rows.end;) {
      const Index place = wrapped(row);
      const Index end = row + std::min({rows.end - row, run_ - place % run_, wrap_ - place});
      visit(Range{row, end}, at(row));
      row = end;
    }
  }

 private:
  static constexpr Index kEndless = std::numeric_limits<Index>::max();

  Index wrapped(Index row) const {
    row += skipped_;
    return row < wrap_ ? row : row - wrap_;
  }

  Matrix first_;
  Index run_ = kEndless, pitch_ = 0, skipped_ = 0, wrap_ = kEndless;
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
