#pragma once

#include <cstdint>

#include "cairnn/core/tensor.h"

namespace cairnn {

/// What a step sums over its batches and replicas beside the gradients. It is all floats, so that
/// it rides in their all-reduce.
struct StepTally {
  float loss_sum = 0;
  float loss_count = 0;
  float votes[6] = {};  ///< requests, such as to stop, that all replicas must see at one step
};

/// The optimizer's state that is not per weight. It lives on the device, and is read late.
struct StepState {
  std::int64_t updates = 0;  ///< Adam's count, which leaves out skipped steps
  std::int64_t skipped = 0;
  std::int64_t skipped_in_a_row = 0;
  double loss_sum = 0;  ///< over all steps that were not skipped
  double loss_count = 0;
  float learning_rate = 0;  ///< written by the host before each update
  float gradient_norm = 0;  ///< of the last step, before clipping
  StepTally last;           ///< the last step's tally
};

/// One fused step over flat f32 buffers of one size:
///  1. g = gradients / tally.loss_count. state.gradient_norm = |g|, and state.last = tally.
///  2. If |g| or the tally's loss is not finite, both skip counts rise and 3 to 5 are left out.
///  3. If max_norm > 0, g is multiplied by min(1, max_norm / (|g| + 1e-6)).
///  4. `updates` rises, skipped_in_a_row becomes 0 and the tally's loss is added to the state's.
///     The values move as under torch.optim.AdamW.
///  5. If given, average += (1 - d) (values - average), with
///     d = min(average_decay, (1 + updates) / (10 + updates)).
///  6. The gradients and the tally become 0.
struct AdamUpdate {
  Tensor values, gradients, first_moment, second_moment, average;
  StepTally* tally = nullptr;  ///< on the device
  StepState* state = nullptr;  ///< on the device
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0;
  float max_norm = 0;
  float average_decay = 0;
};

}  // namespace cairnn
