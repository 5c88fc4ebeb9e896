#pragma once

#include "cairnn/core/adam_update.h"
#include "cairnn/nn/trainer.h"
#include "graph/recorder.h"

namespace cairnn::train {

/// Adam, AdamW or SGD with clipping and averaged weights, over flat buffers on the device.
class Adam {
 public:
  /// The weights must outlive it. `average` is null unless the options ask for one. `frozen` is
  /// as AdamUpdate's, or empty.
  Adam(Device& device, Weights& weights, Weights* average, const OptimizerOptions& options,
       const std::vector<std::uint8_t>& frozen)
      : device_(device),
        weights_(weights),
        average_(average),
        options_(options),
        gradients_(device, {weights.values.tensor().elements() +
                            static_cast<std::int64_t>(sizeof(StepTally) / sizeof(float))}),
        first_moment_(device, weights.values.tensor().shape),
        second_moment_(device, is_sgd() ? Shape{0} : weights.values.tensor().shape),
        frozen_(device, {std::ssize(frozen)}, DType::u8),
        state_(device, {sizeof(StepState)}, DType::u8),
        update_(device) {
    const Tensor& values = weights.values.tensor();
    reset_average();
    if (!frozen.empty())
      device.compute_stream().upload(frozen_.tensor().data, frozen.data(), frozen.size());
    const AdamUpdate update{
        .values = values,
        .gradients = gradients_.tensor().view(0, values.shape),
        .first_moment = first_moment(),
        .second_moment = second_moment(),
        .average = average != nullptr ? average->values.tensor() : Tensor{},
        .tally = tally(),
        .state = state(),
        .beta1 = static_cast<float>(is_sgd() ? options.momentum : options.beta1),
        .beta2 = static_cast<float>(options.beta2),
        .epsilon = static_cast<float>(options.epsilon),
        .weight_decay = static_cast<float>(options.weight_decay),
        .max_norm = static_cast<float>(options.max_grad_norm),
        .average_decay = static_cast<float>(options.ema_decay),
        .sgd = is_sgd(),
        .frozen = frozen.empty() ? Tensor{} : frozen_.tensor()};
    update_.append([&device, update] { device.kernels().adam_update(update); });
  }
  Adam(const Adam&) = delete;
  Adam& operator=(const Adam&) = delete;

  /// The weights' gradients, followed by the step's tally, so that one all-reduce covers both.
  const Tensor& gradients_and_tally() const { return gradients_.tensor(); }
  StepTally* tally() const { return loss_totals().as<StepTally>(); }
  /// The tally's loss sum and count.
  Tensor loss_totals() const {
    return gradients_.tensor().view(weights_.values.tensor().elements(), {2});
  }
  StepState* state() const { return state_.tensor().as<StepState>(); }
  /// SGD has no second moment, and its first is the momentum.
  bool is_sgd() const { return options_.method == Optimizer::sgd; }
  const Tensor& first_moment() const { return first_moment_.tensor(); }
  const Tensor& second_moment() const { return second_moment_.tensor(); }
  Weights* average() { return average_; }

  /// The options' rate, times the decay that the plateau schedule has applied.
  double rate() const { return options_.learning_rate * rate_scale_; }
  double& rate_scale() { return rate_scale_; }

  /// Starts the average from the current weights.
  void reset_average() {
    if (average_ == nullptr) return;
    const Tensor& values = weights_.values.tensor();
    device_.compute_stream().copy(average_->values.tensor().data, values.data, values.bytes());
    ++average_->version;
  }
  /// Queues an update at rate() times `schedule_factor`, which also clears the gradients.
  void update(double schedule_factor) {
    const auto learning_rate = static_cast<float>(rate() * schedule_factor);
    device_.compute_stream().upload(&state()->learning_rate, &learning_rate, sizeof learning_rate);
    update_.run();
    ++weights_.version;
    if (average_ != nullptr) ++average_->version;
  }

 private:
  Device& device_;
  Weights& weights_;
  Weights* average_;
  OptimizerOptions options_;
  Array gradients_;
  Array first_moment_;
  Array second_moment_;
  Array frozen_;
  Array state_;
  double rate_scale_ = 1;
  Program update_;
};

}  // namespace cairnn::train
