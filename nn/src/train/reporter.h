#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "logs/console.h"
#include "logs/metric_log.h"
#include "session/batch_runner.h"
#include "train/step/late_reader.h"

namespace cairnn::train {

/// Turns a run's steps and validations into curves and lines for people.
class Reporter {
 public:
  /// The run goes on from `step`, with the `open_point` that it had then. A null `folder` gets no
  /// curves. With `verbose`, each point of the training curve is a line too.
  Reporter(logs::Console& console, const ckpt::HeldFolder* folder, std::int64_t step,
           const Score& open_point, bool verbose);

  /// Counts a step into the next point of the training curve, and moves the progress bar.
  void step_done(const StepReport& report, logs::Progress position);
  void stalled(double milliseconds) { stall_ms_ += milliseconds; }
  /// Ends the point, with the last step that was done.
  void write_point();
  /// What the steps since the last point add up to. A checkpoint records it, so that the next point
  /// is the same whether or not the run stops there.
  const Score& open_point() const { return trained_; }
  void validated(std::int64_t step, double epochs_done, const Score& score, bool best);

 private:
  using Clock = std::chrono::steady_clock;

  logs::Console& console_;
  std::optional<logs::MetricLog> curves_;
  bool verbose_;
  StepReport last_;
  Score trained_;  // since the last point
  double predictions_ = 0;
  double stall_ms_ = 0;
  Clock::time_point since_ = Clock::now();
  std::optional<double> shown_loss_;
  double shown_speed_ = 0;
};

}  // namespace cairnn::train
