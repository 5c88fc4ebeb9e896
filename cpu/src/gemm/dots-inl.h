// Products that read weights [outputs, depth] where they lie, for calls with too few rows to repay
// packing. Each result is a dot product, whose lanes are added up at the end.

#include "base/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cairnn::cpu::HWY_NAMESPACE {

inline void multiply_vector(Matrix weight, Index rows, Index columns, const float* x,
                            const float* bias, float* y) {
  for (Index row = 0; row < rows; ++row) {
    Vec sum = hn::Zero(kFloats);
    for_vectors(columns, [&](auto at) HWY_ATTR {
      sum = hn::MulAdd(at.load(weight.row(row)), at.load(x), sum);
    });
    y[row] = sum_of(sum) + (bias != nullptr ? bias[row] : 0);
  }
}

/// Lane i of the result is the sum of the lanes of sums[i].
HWY_INLINE Vec add_lanes_of_each(Vec (&sums)[kLanes]) {
#pragma GCC unroll 4
  for (int count = kLanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      Vec even, odd;
      unzip(sums[2 * i], sums[2 * i + 1], even, odd);
      sums[i] = even + odd;
    }
  }
  return sums[0];
}

/// A tile has as many results as a vector has lanes. Past `outputs`, it repeats the last row.
template <int kRows, bool kWhole>
HWY_INLINE void multiply_dot_tile(Matrix x, Index depth, Matrix weight, Index outputs, Matrix y) {
  constexpr int kOutputs = kLanes / kRows;
  Vec sums[kLanes];
#pragma GCC unroll 16
  for (Vec& sum : sums) sum = hn::Zero(kFloats);
  for_vectors(depth, [&](auto at) HWY_ATTR {
    Vec held[kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) held[i] = at.load(x.row(i));
#pragma GCC unroll 16
    for (int j = 0; j < kOutputs; ++j) {
      const Vec passing = at.load(weight.row(kWhole ? j : std::min<Index>(j, outputs - 1)));
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        sums[i * kOutputs + j] = hn::MulAdd(held[i], passing, sums[i * kOutputs + j]);
      }
    }
  });
  HWY_ALIGN float results[kLanes];
  Whole{}.store(add_lanes_of_each(sums), results);
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    std::memcpy(y.row(i), results + i * kOutputs, (kWhole ? kOutputs : outputs) * sizeof(float));
  }
}

/// Takes the rows in tiles of kRows, and those that are left in shorter ones.
template <int kRows>
void multiply_dot_rows(Matrix x, Index rows, Index depth, Matrix weight, Index outputs, Matrix y) {
  constexpr Index kOutputs = kLanes / kRows;
  const Index tiled = rows / kRows * kRows;
  for (Index j = 0; j < outputs; j += kOutputs) {
    for (Index i = 0; i < tiled; i += kRows) {
      if (j + kOutputs <= outputs) {
        multiply_dot_tile<kRows, true>(x.from(i), depth, weight.from(j), kOutputs, y.from(i, j));
      } else {
        multiply_dot_tile<kRows, false>(x.from(i), depth, weight.from(j), outputs - j,
                                        y.from(i, j));
      }
    }
  }
  if constexpr (kRows > 1) {
    if (tiled == rows) return;
    multiply_dot_rows<kRows / 2>(x.from(tiled), rows - tiled, depth, weight, outputs,
                                 y.from(tiled));
  }
}

inline void multiply_dots(Matrix x, Index rows, Index depth, Matrix weight, Index outputs,
                          Matrix y) {
  if (rows == 1) return multiply_dot_rows<1>(x, rows, depth, weight, outputs, y);
  // All rows pass over a few weights while those are in the cache.
  for (Index j = 0; j < outputs; j += kLanes) {
    multiply_dot_rows<std::min<int>(kLanes, 4)>(x, rows, depth, weight.from(j),
                                                std::min(kLanes, outputs - j), y.from(0, j));
  }
}

}  // namespace cairnn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
