#pragma once

#include <cstdint>

#include "cairnn/ckpt/graph.h"
#include "cairnn/core/device.h"
#include "cairnn/nn/module.h"
#include "cairnn/nn/tape.h"

namespace cairnn {

/// Ids and classes count from 0. One that the model lacks is an InputError: on the CPU in any
/// batch, and on a GPU in the first.
struct Batch {
  Var inputs;   ///< i32 ids [steps, streams], or f32 [steps, streams, features]
  Var targets;  ///< i32 [steps, streams]; negative where nothing is predicted
};

/// What a trainer trains.
class Model : public Module {
 public:
  /// Records the pass. It is called once for each batch shape and mode, not for each batch.
  virtual Loss forward(Tape& tape, const Batch& batch) const = 0;
};

/// One replica's part of a batch's streams.
struct StreamRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Batches of one shape, in which each stream goes on from where it was in the batch before. Every
/// replica has an equal source. Its `visit` names its place in the data, in host memory, so that a
/// run resumes there; `on_restored` may find that the batch shape has changed.
class BatchSource : public ckpt::Trackable {
 public:
  virtual std::int64_t steps() const = 0;
  /// Of all replicas together.
  virtual std::int64_t streams() const = 0;
  /// 0 if the inputs are ids.
  virtual std::int64_t features() const { return 0; }

  virtual void start_epoch() = 0;
  virtual std::int64_t batches_left() const = 0;
  /// Queues the filling of the tensors with the streams `mine`, and moves all streams on.
  virtual void next(Device& device, StreamRange mine, const Tensor& inputs,
                    const Tensor& targets) = 0;
};

}  // namespace cairnn
