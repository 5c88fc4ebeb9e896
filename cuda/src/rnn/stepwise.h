#pragma once

// What a cell gives the stepwise plan. Each row of a step has `slots` values for each unit: the
// input's product for each gate, then the recurrent product for each, and then the cell's own. The
// backward pass replaces the products with their gradients.

#include <array>
#include <cstdint>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "runtime/stream.h"

namespace cairnn::cuda {

/// One time step. Its matrices are [streams, hidden] unless said.
struct Step {
  std::int64_t streams, hidden, gates;
  float* slots;  ///< [streams, stride]
  std::int64_t stride;
  const float *h_before, *c_before;  ///< under a projection, h_before is only for the product
  float *h, *c;
  const float *bias_ih, *bias_hh;
  const float* vectors[kMostCellVectors];
  const int* lengths;  ///< or null
  std::int64_t time;
  /// The gradient of h is dh + dy, of which dy may be null. The cell replaces dh and dc with what
  /// reaches the step before, other than through a product.
  const float* dy;
  float *dh, *dc;
};

/// A recurrent product for some gates, and the kernel that follows it.
struct StepStage {
  static constexpr std::int64_t kState = -1;

  void (*forward)(CudaStream& stream, const Step& step);
  void (*backward)(CudaStream& stream, const Step& step);
  std::int64_t first_gate, gates;
  /// What the weights multiply: h, or a slot, whose gradient then arrives in the next slot.
  std::int64_t operand;
};

struct StepwiseCell {
  std::int64_t slots;
  std::vector<StepStage> stages;
  /// The first slot whose sum over all rows is the gradient: of each bias, and of each vector.
  std::array<std::int64_t, 2> bias_slots;
  std::array<std::int64_t, kMostCellVectors> vector_slots;
};

StepwiseCell stepwise_rnn();
StepwiseCell stepwise_rnn_relu();
StepwiseCell stepwise_lstm();
StepwiseCell stepwise_gru();
StepwiseCell stepwise_gru_reset_before();
StepwiseCell stepwise_layer_norm_lstm();

}  // namespace cairnn::cuda
