#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "train/step/learner.h"

namespace cairnn::train {

struct StepReport {
  std::int64_t step = 0;
  double epochs_done = 0;  ///< after that step
  StepState state;
  std::span<const float> metric_totals;  ///< valid until the next request

  Mean loss() const { return {state.last.loss_sum, state.last.loss_count}; }
  bool skipped() const { return state.skipped_in_a_row > 0; }
};

/// Brings each step's state to the host a fixed number of steps late, so that a GPU always has
/// work queued and all replicas learn of a vote at the same step.
class LateReader {
 public:
  explicit LateReader(Learner& learner);

  /// Queues a download of the learner's state. Take what is due before the next call.
  void request(std::int64_t step, double epochs_done);
  std::int64_t lag() const { return lag_; }
  /// The oldest report, if it is due or `catch_up` is set.
  std::optional<StepReport> take(bool catch_up);

 private:
  /// Enough of the shortest steps to outlast the host's nap while it waits for a report.
  static constexpr std::int64_t kDeviceLag = 4;
  static constexpr std::int64_t kCapacity = kDeviceLag + 1;

  StepState* host_state(std::int64_t index);
  std::span<float> host_totals(std::int64_t index);

  Stream& stream_;
  std::int64_t lag_;
  const StepState* state_;
  Tensor totals_;
  std::size_t total_count_;
  Memory host_;  // all the states, and then all the totals
  std::array<std::unique_ptr<Event>, kCapacity> arrived_;
  std::array<std::int64_t, kCapacity> steps_{};
  std::array<double, kCapacity> epochs_done_{};
  std::int64_t requested_ = 0;
  std::int64_t taken_ = 0;
};

}  // namespace cairnn::train
