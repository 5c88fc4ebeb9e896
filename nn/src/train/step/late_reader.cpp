#include "train/step/late_reader.h"

namespace cairnn::train {

LateReader::LateReader(Device& device)
    : stream_(device.compute_stream()),
      lag_(device.is_host() ? 0 : kDeviceLag),
      host_(device.allocate_host(kCapacity * sizeof(StepState))) {
  for (auto& event : arrived_) event = device.make_event();
}

void LateReader::request(std::int64_t step, double epochs_done, const StepState* state) {
  const std::int64_t index = requested_++ % kCapacity;
  steps_[index] = step;
  epochs_done_[index] = epochs_done;
  stream_.download(&host_state(index), state, sizeof(StepState));
  stream_.record(*arrived_[index]);
}

std::optional<StepReport> LateReader::take(bool catch_up) {
  if (requested_ - taken_ <= (catch_up ? 0 : lag_)) return std::nullopt;
  const std::int64_t index = taken_++ % kCapacity;
  arrived_[index]->synchronize();
  return StepReport{steps_[index], epochs_done_[index], host_state(index)};
}

StepState& LateReader::host_state(std::int64_t index) {
  return reinterpret_cast<StepState*>(host_.get())[index];
}

}  // namespace cairnn::train
