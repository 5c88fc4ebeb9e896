#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cairnn/nn/session.h"

namespace cairnn {

struct StepEvent {
  std::int64_t step = 0;
  std::int64_t last_step = 0;  ///< after which the run expects to stop
  std::int64_t epoch = 0;      ///< counted from 1
  std::int64_t epochs = 0;
  Mean loss;
  bool skipped = false;  ///< its loss or gradient was not finite, so it changed no weight
};

/// A point of the training curves. Its metrics are over the steps since the last point.
struct TrainingEvent {
  std::int64_t step = 0;
  double epochs_done = 0;
  Metrics metrics;
  double learning_rate = 0;
  double gradient_norm = 0;
  double predictions_per_second = 0;
  double save_stall_ms = 0;
};

struct ValidationEvent {
  std::int64_t step = 0;
  double epochs_done = 0;
  Metrics metrics;  ///< empty if the run has no validation source
  bool is_best = false;
  bool is_finite = false;  ///< the loss; if it is not, the weights are not saved
  const Session& session;  ///< the values that were scored
};

enum class Severity { info, warning };

/// Hears of a run, and may steer it. Calls come from the thread that trains. Each replica has
/// observers of its own, and what one of them wants, all replicas do at the same step. An
/// exception ends the run at once, with no save; wants_stop is the way to end it with one.
class Observer {
 public:
  virtual ~Observer() = default;

  /// A GPU's steps are heard of a few steps late, so that it never waits for the host.
  virtual void on_step(const StepEvent& /*event*/) {}
  /// Every `progress_freq` steps, and before a validation.
  virtual void on_training_point(const TrainingEvent& /*event*/) {}
  virtual void on_validation(const ValidationEvent& /*event*/) {}
  /// On rank 0: a checkpoint has become durable.
  virtual void on_saved(const ckpt::SaveResult& /*result*/) {}
  /// On rank 0: a line for people. It may also come from the checkpoint writer's thread.
  virtual void on_message(Severity /*severity*/, std::string_view /*line*/) {}

  /// Asked at each step, and during and after a validation. The run saves before it stops.
  virtual bool wants_stop() { return false; }
  /// Asked at each step; each true asks for one checkpoint.
  virtual bool wants_save() { return false; }
};

/// What a run does in the program that hosts it.
struct HostOptions {
  bool handle_signals = true;        ///< as a SignalScope does, while it runs
  bool print_to_stderr = true;       ///< messages and progress
  bool verbose = false;              ///< a message for each point of the training curves
  bool write_curves = true;          ///< metrics.jsonl and tensorboard_log/, in the run folder
  std::vector<Observer*> observers;  ///< they must outlive the run
};

}  // namespace cairnn
