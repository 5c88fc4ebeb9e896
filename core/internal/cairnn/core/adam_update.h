#pragma once

#include <cmath>
#include <cstdint>

#include "cairnn/core/any_device.h"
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
///     With a count of 0 they are left out too, but |g| is 0 and the skip counts stay.
///  3. If max_norm > 0, g is multiplied by min(1, max_norm / (|g| + 1e-6)).
///  4. `updates` rises, skipped_in_a_row becomes 0 and the tally's loss is added to the state's.
///     The values move as under torch.optim.AdamW. With `sgd`, first_moment = beta1 first_moment +
///     g takes the place of Adam's direction, and there is no second moment.
///  5. If given, average += (1 - d) (values - average), with
///     d = min(average_decay, (1 + updates) / (10 + updates)).
///  6. The gradients and the tally become 0.
struct AdamUpdate {
  static constexpr std::int64_t kFrozenGrain = 16;

  Tensor values, gradients, first_moment, second_moment, average;
  StepTally* tally = nullptr;  ///< on the device
  StepState* state = nullptr;  ///< on the device
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0;
  float max_norm = 0;
  float average_decay = 0;
  bool sgd = false;
  /// If given, a u8 for each kFrozenGrain weights. Where it is not 0, the gradients must be 0, and
  /// 4 and 5 change nothing.
  Tensor frozen = {};
};

/// Moves a step's tally into the state, given |g|, and says whether the values are to move.
CAIRNN_ANY_DEVICE inline bool count_step(const AdamUpdate& update, float gradient_norm) {
  StepState& state = *update.state;
  const StepTally tally = *update.tally;
  *update.tally = {};
  state.last = tally;
  const bool is_empty = tally.loss_count == 0;
  state.gradient_norm = is_empty ? 0 : gradient_norm;
  if (!std::isfinite(state.gradient_norm) || !std::isfinite(tally.loss_sum)) {
    ++state.skipped;
    ++state.skipped_in_a_row;
    return false;
  }
  if (is_empty) return false;
  ++state.updates;
  state.skipped_in_a_row = 0;
  state.loss_sum += tally.loss_sum;
  state.loss_count += tally.loss_count;
  return true;
}

}  // namespace cairnn
