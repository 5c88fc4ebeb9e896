#pragma once

#include <cstdint>

#include "cairnn/core/tensor.h"

namespace cairnn {

/// Kernels::linear, weighted_softmax_loss and linear_backward in one, with their tensors but for
/// the logits. For dweight's sake, x must be finite even in the rows that are left out.
struct LinearLoss {
  Tensor x, weight, bias;
  Tensor targets, weights;
  Tensor totals;
  /// The first is overwritten, and the others are added to. Each may be absent.
  Tensor dx = {}, dweight = {}, dbias = {};
  /// What a device may hold at once, unless that is less than a few rows.
  std::int64_t most_logits = std::int64_t{1} << 25;

  bool has_gradients() const { return dx || dweight || dbias; }
};

}  // namespace cairnn
