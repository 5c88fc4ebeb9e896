#include "train/step/adam.h"

namespace cairnn::train {

Adam::Adam(Device& device, Weights& weights, Weights* average, const OptimizerOptions& options)
    : device_(device),
      weights_(weights),
      average_(average),
      options_(options),
      gradients_(device, {weights.values.tensor().elements() +
                          static_cast<std::int64_t>(sizeof(StepTally) / sizeof(float))}),
      first_moment_(device, weights.values.tensor().shape),
      second_moment_(device, weights.values.tensor().shape),
      state_(device, {sizeof(StepState)}, DType::u8),
      update_(device) {
  const Tensor& values = weights.values.tensor();
  reset_average();
  const AdamUpdate update{.values = values,
                          .gradients = gradients_.tensor().view(0, values.shape),
                          .first_moment = first_moment(),
                          .second_moment = second_moment(),
                          .average = average != nullptr ? average->values.tensor() : Tensor{},
                          .tally = tally(),
                          .state = state(),
                          .weight_decay = static_cast<float>(options.weight_decay),
                          .max_norm = static_cast<float>(options.max_grad_norm),
                          .average_decay = static_cast<float>(options.ema_decay)};
  update_.append([&device, update] { device.kernels().adam_update(update); });
}

StepTally* Adam::tally() const { return loss_totals().as<StepTally>(); }

Tensor Adam::loss_totals() const {
  return gradients_.tensor().view(weights_.values.tensor().elements(), {2});
}

void Adam::reset_average() {
  if (average_ == nullptr) return;
  const Tensor& values = weights_.values.tensor();
  device_.compute_stream().copy(average_->values.tensor().data, values.data, values.bytes());
  ++average_->version;
}

void Adam::update(double schedule_factor) {
  const auto learning_rate = static_cast<float>(rate() * schedule_factor);
  device_.compute_stream().upload(&state()->learning_rate, &learning_rate, sizeof learning_rate);
  update_.run();
  ++weights_.version;
  if (average_ != nullptr) ++average_->version;
}

}  // namespace cairnn::train
