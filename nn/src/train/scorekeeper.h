#pragma once

#include <chrono>
#include <optional>

#include "cairnn/nn/observer.h"
#include "train/state/progress.h"
#include "train/step/late_reader.h"

namespace cairnn::train {

/// A run's metrics: it adds steps up into the points of the curves, derives metrics from others,
/// and knows which one ranks the checkpoints.
class Scorekeeper {
 public:
  /// `validated` has the names that a validation gives, or is null if there is none. Throws
  /// InputError for a name that is taken or unknown.
  Scorekeeper(MetricOptions options, const BatchRunner& training, const Metrics* validated);

  const std::string& unit() const { return options_.unit; }
  Metrics with_derived(Metrics metrics) const;

  /// Sets the metric that ranks a run. Throws InputError if it has a best by another.
  void choose_ranking(Progress& progress) const;
  /// A validation's score. Where nobody chose the metric, and it overflows before the run has a
  /// best, the loss itself ranks the run from now on.
  double score_of(const Metrics& metrics, Progress& progress) const;

  void add_step(const StepReport& report);
  void add_stall(double milliseconds) { point_.save_stall_ms += milliseconds; }
  /// Ends the point with the last step that was added; nothing if none was.
  std::optional<TrainingEvent> end_point();
  /// Leaves the time since the last point, such as a validation's, out of the speed.
  void restart_clock() { since_ = std::chrono::steady_clock::now(); }
  /// What the steps since the last point add up to. A checkpoint records it, so that the next point
  /// is the same whether or not the run stops there.
  const Metrics& unlogged() const { return point_.metrics; }
  void resume(const Metrics& unlogged);

 private:
  void require_known(const std::string& metric) const;

  MetricOptions options_;
  const BatchRunner& training_;
  std::vector<std::string> names_;
  std::string default_metric_ = kLoss;
  TrainingEvent point_;
  double predictions_ = 0;  // since the last point, those of skipped steps too
  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

}  // namespace cairnn::train
