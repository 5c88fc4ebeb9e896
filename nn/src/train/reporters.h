#pragma once

// The trainer's own observers, and the console that its messages go to.

#include <string>

#include "cairnn/nn/observer.h"
#include "logs/console.h"
#include "logs/metric_log.h"

namespace cairnn::train {

/// Where the host wants messages to go. Only rank 0's go anywhere.
logs::Console make_console(const HostOptions& host, bool is_root = true);

/// Whether any of the host's observers does.
bool wants_stop(const HostOptions& host);

/// metrics.jsonl and TensorBoard's files.
class CurveWriter final : public Observer {
 public:
  /// The run goes on from `step`.
  CurveWriter(const ckpt::HeldFolder& folder, std::int64_t step, std::string unit,
              const ckpt::Warn& warn)
      : log_(folder, step, warn), unit_(std::move(unit)) {}

  void on_training_point(const TrainingEvent& event) override;
  void on_validation(const ValidationEvent& event) override;

 private:
  logs::MetricLog log_;
  std::string unit_;
};

/// The progress bar, and a line for each validation. With `verbose`, one for each point too.
class ProgressPrinter final : public Observer {
 public:
  ProgressPrinter(logs::Console& console, std::string unit, bool verbose)
      : console_(console), unit_(std::move(unit)), verbose_(verbose) {}

  void on_step(const StepEvent& event) override;
  void on_training_point(const TrainingEvent& event) override;
  void on_validation(const ValidationEvent& event) override;

 private:
  logs::Console& console_;
  std::string unit_;
  bool verbose_;
  // The bar shows the last point, and until there is one, all the steps so far.
  bool has_point_ = false;
  Mean loss_;
  double speed_ = 0;
  logs::Console::Clock::time_point started_ = logs::Console::Clock::now();
};

}  // namespace cairnn::train
