#pragma once

// The rows that a loss counts: those with a target, and a weight other than 0. The others, such as
// padding, are skipped before any product.

#include <array>
#include <cmath>

#include "base/matrix.h"
#include "cairnn/core/linear_loss.h"

namespace cairnn::cpu {

/// Each block of rows reads the weights twice and passes over their gradient, so blocks are large.
constexpr Index kLossRows = 512;

template <class T>
using ForRows = std::array<T, kLossRows>;

/// 0 for a row that is left out.
inline float weight_of_row(const Tensor& targets, const Tensor& weights, Index row) {
  if (targets.as<std::int32_t>()[row] < 0) return 0;
  return weights ? weights.as()[row] : 1;
}
inline float weight_of_row(const LinearLoss& problem, Index row) {
  return weight_of_row(problem.targets, problem.weights, row);
}

struct RowCount {
  Index rows = 0;
  double weight = 0;
};

/// It also zeroes dx in the rows that are left out.
inline RowCount count_rows(const LinearLoss& problem) {
  const Index rows = problem.targets.elements();
  RowCount count;
  for (Index row = 0; row < rows; ++row) {
    if (const float weight = weight_of_row(problem, row); weight != 0) {
      ++count.rows;
      count.weight += std::abs(weight);
    } else if (problem.dx) {
      zero_rows(matrix_of(problem.dx).from(row), 1, problem.dx.columns());
    }
  }
  return count;
}

/// Moves through a range of the counted rows.
class RowBlock {
 public:
  void start(const LinearLoss& problem, Range counted) {
    next_ = 0;
    for (Index before = counted.begin; before > 0; ++next_) {
      if (weight_of_row(problem, next_) != 0) --before;
    }
    left_ = counted.size();
  }

  /// Takes up to `most` more. If they are not contiguous, their x is copied into `room`.
  void advance(const LinearLoss& problem, Index most, Matrix room) {
    count = std::min(left_, most);
    left_ -= count;
    if (count == 0) return;
    for (Index i = 0; i < count; ++i, ++next_) {
      while (weight_of_row(problem, next_) == 0) ++next_;
      rows[i] = next_;
      targets[i] = problem.targets.as<std::int32_t>()[next_];
      weights[i] = weight_of_row(problem, next_);
    }
    std::fill(weights.begin() + count, weights.begin() + most, 0.0F);
    is_contiguous = next_ - rows[0] == count;
    const Matrix all = matrix_of(problem.x);
    x = is_contiguous ? all.from(rows[0]) : room;
    for (Index i = 0; !is_contiguous && i < count; ++i) {
      copy_rows(all.from(rows[i]), 1, all.stride, room.from(i));
    }
  }

  Index count = 0;
  ForRows<Index> rows{};
  ForRows<std::int32_t> targets{};
  ForRows<float> weights{};  ///< they go on with zeros, for the lanes past the last row
  bool is_contiguous = false;
  Matrix x;

 private:
  Index next_ = 0, left_ = 0;
};

}  // namespace cairnn::cpu
