#pragma once

#include <span>

#include "gemm/gemm.h"

namespace cairnn::cpu {

/// For y = x weight^T + bias, with x [rows, inputs]: dweight += dy^T x, and dbias += dy's rows.
/// Either may be absent. With `ids` for a one-hot x, dweight is transposed.
struct WeightGradient {
  Matrix dy, x;
  SpacedRows dweight;
  float* dbias = nullptr;
  Index outputs = 0;
  Index inputs = 0;
  const std::int32_t* ids = nullptr;
  Index first_row = 0;      ///< x is zero above it
  bool overwrites = false;  ///< dweight, instead of adding to it
};

constexpr std::size_t kMostGradients = 3;

/// It takes at most kMostGradients, which are best given together if they share dy. `task` is as
/// for Gemm's functions.
void add_gradients(const Gemm& gemm, std::span<const WeightGradient> gradients, Index rows,
                   int task = Gemm::kWholeTeam);

}  // namespace cairnn::cpu
