#pragma once

#include <cstdint>
#include <memory>

#include "cairnn/core/rnn_plan.h"
#include "cairnn/core/tensor.h"

namespace cairnn {

enum class Unary { tanh, sigmoid, relu };
enum class Binary { add, subtract, multiply };

/// Element (t, b, f) of a [steps, streams, features] tensor takes 16 random bits from
/// Philox4x32-7, with the key {low half of `key`, high half} and the counter
/// {f / 8, t, first_stream + b, *batch_count}: those of word (f % 8) / 2, the low ones for an even
/// f. It is kept, and multiplied by 1 / (1 - rate), if they are at least round(rate * 65536), and
/// else becomes 0. So masks agree across devices, thread counts and replica counts.
struct DropoutMask {
  float rate = 0;
  std::uint64_t key = 0;
  std::uint32_t first_stream = 0;
  const std::uint32_t* batch_count = nullptr;  ///< on the device, so that a graph sees it change
};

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

/// A device's arithmetic. Tensors are f32 unless said, aligned only to their element, and checked
/// by the caller. Calls queue on the compute stream and repeat bit for bit. Once a call has run
/// with given shapes, it can be captured with them and allocates nothing.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual std::unique_ptr<RnnPlan> make_rnn(const RnnSpec& spec) = 0;

  /// With p = (starts[b] + t) mod n: inputs[t, b] = tokens[p], targets[t, b] = tokens[(p + 1) mod
  /// n]. tokens is u8, u16 or i32 [n]; starts is i64 [streams]; the outputs are i32.
  virtual void gather_windows(const Tensor& tokens, const Tensor& starts, const Tensor& inputs,
                              const Tensor& targets) = 0;

  /// y[i] = table[ids[i]], for i32 ids.
  virtual void embedding(const Tensor& table, const Tensor& ids, const Tensor& y) = 0;
  /// dtable[ids[i]] += dy[i].
  virtual void embedding_backward(const Tensor& ids, const Tensor& dy, const Tensor& dtable) = 0;

  /// y = x weight^T + bias, with weight [out, in]. The bias may be absent.
  virtual void linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const Tensor& y) = 0;
  /// Overwrites dx and adds to dweight and dbias. Each of the three may be absent.
  virtual void linear_backward(const Tensor& x, const Tensor& weight, const Tensor& dy,
                               const Tensor& dx, const Tensor& dweight, const Tensor& dbias) = 0;

  /// x has rank 3 and may be y. The same call on a gradient is the backward pass.
  virtual void dropout(const DropoutMask& mask, const Tensor& x, const Tensor& y) = 0;

  /// In the pointwise calls all tensors have one size, and the output may be an input.
  virtual void unary(Unary op, const Tensor& x, const Tensor& y) = 0;
  virtual void unary_backward(Unary op, const Tensor& y, const Tensor& dy, const Tensor& dx) = 0;
  virtual void binary(Binary op, const Tensor& a, const Tensor& b, const Tensor& y) = 0;
  virtual void scale(float factor, const Tensor& x, const Tensor& y) = 0;

  /// Copies `count` columns between matrices with equally many rows.
  virtual void copy_columns(const Tensor& from, std::int64_t from_column, const Tensor& to,
                            std::int64_t to_column, std::int64_t count) = 0;

  /// Overwrites totals [2] with the sum of the rows' cross-entropies and their count, and dlogits,
  /// if given, with the gradient of that sum. A row whose i32 target is negative is left out.
  virtual void softmax_loss(const Tensor& logits, const Tensor& targets, const Tensor& totals,
                            const Tensor& dlogits) = 0;

  virtual void adam_update(const AdamUpdate& update) = 0;
};

}  // namespace cairnn
