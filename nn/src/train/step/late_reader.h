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
  explicit LateReader(Learner& learner)
      : stream_(learner.device().compute_stream()),
        lag_(learner.device().is_host() ? 0 : kDeviceLag),
        state_(learner.adam().state()),
        totals_(learner.runner().recorder().metric_totals()) {
    const std::size_t total_count = totals_ ? totals_.elements() : 0;
    for (Download& each : ring_) {
      each.host = learner.device().allocate_host(sizeof(StepState) + total_count * sizeof(float));
      each.totals = {reinterpret_cast<float*>(each.host.get() + sizeof(StepState)), total_count};
      each.arrived = learner.device().make_event();
    }
  }

  /// Queues a download of the learner's state. Take what is due before the next call.
  void request(std::int64_t step, double epochs_done) {
    Download& next = ring_[requested_++ % ring_.size()];
    next.step = step;
    next.epochs_done = epochs_done;
    stream_.download(next.host.get(), state_, sizeof(StepState));
    if (totals_) stream_.download(next.totals.data(), totals_.data, totals_.bytes());
    stream_.record(*next.arrived);
  }
  /// The oldest report, if it is due or `catch_up` is set.
  std::optional<StepReport> take(bool catch_up) {
    if (requested_ - taken_ <= (catch_up ? 0 : lag_)) return std::nullopt;
    const Download& due = ring_[taken_++ % ring_.size()];
    due.arrived->synchronize();
    return {{due.step, due.epochs_done, *reinterpret_cast<StepState*>(due.host.get()), due.totals}};
  }

 private:
  /// Enough of the shortest steps to outlast the host's nap while it waits for a report.
  static constexpr std::int64_t kDeviceLag = 4;

  struct Download {
    std::int64_t step = 0;
    double epochs_done = 0;
    Memory host;  // the state, and then the totals
    std::span<float> totals;
    std::unique_ptr<Event> arrived;
  };

  Stream& stream_;
  std::int64_t lag_;
  const StepState* state_;
  Tensor totals_;
  std::array<Download, kDeviceLag + 1> ring_;
  std::int64_t requested_ = 0;
  std::int64_t taken_ = 0;
};

}  // namespace cairnn::train
