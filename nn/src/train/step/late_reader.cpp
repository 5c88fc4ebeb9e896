#include "train/step/late_reader.h"

namespace cairnn::train {

LateReader::LateReader(Learner& learner)
    : stream_(learner.device().compute_stream()),
      lag_(learner.device().is_host() ? 0 : kDeviceLag),
      state_(learner.adam().state()),
      totals_(learner.runner().recorder().metric_totals()),
      total_count_(totals_ ? totals_.elements() : 0),
      host_(learner.device().allocate_host(kCapacity *
                                           (sizeof(StepState) + total_count_ * sizeof(float)))) {
  for (auto& event : arrived_) event = learner.device().make_event();
}

void LateReader::request(std::int64_t step, double epochs_done) {
  const std::int64_t index = requested_++ % kCapacity;
  steps_[index] = step;
  epochs_done_[index] = epochs_done;
  stream_.download(host_state(index), state_, sizeof(StepState));
  if (totals_) stream_.download(host_totals(index).data(), totals_.data, totals_.bytes());
  stream_.record(*arrived_[index]);
}

std::optional<StepReport> LateReader::take(bool catch_up) {
  if (requested_ - taken_ <= (catch_up ? 0 : lag_)) return std::nullopt;
  const std::int64_t index = taken_++ % kCapacity;
  arrived_[index]->synchronize();
  return StepReport{steps_[index], epochs_done_[index], *host_state(index), host_totals(index)};
}

StepState* LateReader::host_state(std::int64_t index) {
  return reinterpret_cast<StepState*>(host_.get()) + index;
}

std::span<float> LateReader::host_totals(std::int64_t index) {
  return {reinterpret_cast<float*>(host_state(kCapacity)) + index * total_count_, total_count_};
}

}  // namespace cairnn::train
