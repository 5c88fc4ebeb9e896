#pragma once

#include "cairnn/core/adam_update.h"
#include "cairnn/nn/trainer.h"
#include "graph/recorder.h"

namespace cairnn::train {

/// Adam or AdamW with clipping and averaged weights, over flat buffers on the device.
class Adam {
 public:
  /// The weights must outlive it. `average` is null unless the options ask for one.
  Adam(Device& device, Weights& weights, Weights* average, const OptimizerOptions& options);
  Adam(const Adam&) = delete;
  Adam& operator=(const Adam&) = delete;

  /// The weights' gradients, followed by the step's tally, so that one all-reduce covers both.
  const Tensor& gradients_and_tally() const { return gradients_.tensor(); }
  StepTally* tally() const;
  /// The tally's loss sum and count.
  Tensor loss_totals() const;
  StepState* state() const { return state_.tensor().as<StepState>(); }
  const Tensor& first_moment() const { return first_moment_.tensor(); }
  const Tensor& second_moment() const { return second_moment_.tensor(); }
  Weights* average() { return average_; }

  /// The options' rate, times the decay that the plateau schedule has applied.
  double rate() const { return options_.learning_rate * rate_scale_; }
  double& rate_scale() { return rate_scale_; }

  /// Starts the average from the current weights.
  void reset_average();
  /// Queues an update at rate() times `schedule_factor`, which also clears the gradients.
  void update(double schedule_factor);

 private:
  Device& device_;
  Weights& weights_;
  Weights* average_;
  OptimizerOptions options_;
  Array gradients_;
  Array first_moment_;
  Array second_moment_;
  Array state_;
  double rate_scale_ = 1;
  Program update_;
};

}  // namespace cairnn::train
