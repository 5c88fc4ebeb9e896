#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/collective.h"
#include "session/batch_runner.h"
#include "train/step/adam.h"
#include "train/step/replica_group.h"

namespace cairnn::train {

using Votes = std::array<float, std::size(StepTally{}.votes)>;

/// One replica's weights and optimizer, and the work of a step. No call waits for the device.
class Learner {
 public:
  /// All replicas make one together. The arguments must outlive it.
  Learner(Device& device, const ReplicaGroup& replicas, const Model& model, BatchSource& source,
          const TrainerOptions& options);

  Device& device() { return device_; }
  const ReplicaGroup& replicas() const { return replicas_; }
  /// Null for a run alone.
  Collective* collective() { return collective_.get(); }
  BatchSource& source() const { return source_; }
  const Session& trained() const { return trained_; }
  /// The averaged values if there are any, or else the trained ones.
  const Session& scored() const { return averaged_ ? *averaged_ : trained_; }
  const Layout& layout() const { return SessionState::of(trained_)->layout; }
  Weights& weights() { return SessionState::of(trained_)->weights; }
  Adam& adam() { return adam_; }
  const BatchRunner& runner() const { return runner_; }
  const Tensor& carried() const { return runner_.recorder().carried(); }

  void start_epoch() { runner_.start_epoch(); }
  /// Queues the next `batches`, numbered from `first_batch`, and the sums of their gradients,
  /// their metrics and `votes` over all replicas. It writes nothing that a snapshot reads.
  void accumulate(std::int64_t first_batch, std::int64_t batches, const Votes& votes);

 private:
  RecorderOptions recording(const TrainerOptions& options);

  Device& device_;
  const ReplicaGroup& replicas_;
  BatchSource& source_;
  Session trained_;
  std::optional<Session> averaged_;
  Adam adam_;
  BatchRunner runner_;
  std::unique_ptr<Collective> collective_;
  bool last_batch_of_step_ = false;
};

}  // namespace cairnn::train
