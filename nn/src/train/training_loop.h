#pragma once

// Invariant: all replicas take every decision at the same step, from what they share. That is the
// saved progress, and the votes: a signal, a timer or an observer on any replica adds to a number
// that rides in the gradients' all-reduce, and so comes back to all in that step's report. Nothing
// that depends on the clock changes a weight, so a stopped run resumes to the same bits.

#include <chrono>
#include <optional>
#include <set>
#include <string>

#include "cairnn/core/adam_update.h"
#include "cairnn/nn/trainer.h"
#include "train/reporters.h"
#include "train/scorekeeper.h"
#include "train/state/save_timer.h"
#include "train/state/saver.h"
#include "train/validator.h"

namespace cairnn::train {

/// What the library's own clients add to the public options.
struct Extras {  // NOLINT(bugprone-exception-escape): as Annotations
  Annotations annotations;
  std::optional<double> score_to_beat;
  /// Metrics that follow from a validation's, and that training has no counterpart of.
  std::vector<DerivedMetric> validation_metrics;
  /// For a benchmark: run() ends with its last step's report, and neither saves nor waits then.
  bool stays_open = false;
};

/// A run from its start or a checkpoint to its end or a stop. All replicas make the same calls.
class TrainingLoop {
 public:
  /// The arguments but `options`, which must be in range, must outlive it. It touches no file.
  TrainingLoop(Device& device, const ReplicaGroup& replicas, const Model& model,
               BatchSource& training, BatchSource* validation, const TrainerOptions& options,
               logs::Console& console);

  /// On rank 0, before begin(): these set the state to start from.
  Learner& learner() { return learner_; }
  Progress& progress() { return progress_; }
  void restore(const ckpt::Reader& checkpoint);

  /// Hands rank 0's state to the others. `store` is rank 0's, if the options name a folder, and
  /// must outlive the loop.
  void begin(RunStore* store, Extras extras = {});
  /// It may be called again after a stop.
  TrainResult run();
  void set_max_steps(std::int64_t step) { options_.max_steps = step; }
  /// The save that `save_every` makes. A benchmark calls it between runs.
  void save_between_validations();

 private:
  using Clock = std::chrono::steady_clock;

  bool complete() const { return progress_.reached(options_.epochs, options_.patience); }
  double epochs_done() const;
  StepEvent step_event(const StepReport& report) const;
  bool is_sound(const Mean& loss) const;
  bool has_lost_folder() { return store_ != nullptr && store_->is_lost(); }
  Votes cast_votes();
  void take_step();
  double next_schedule_factor() const;
  void say_decayed_rate();
  void say_what_runs();
  void pass_on_device_warnings();
  void end_epoch();
  void read_reports(bool catch_up);
  void count_votes(const StepTally& tally);
  void end_point();
  void tell_of_saves();
  void validate();
  bool probe_weights();
  void save(ckpt::SaveOptions how);
  void close();
  [[noreturn]] void give_up();

  TrainerOptions options_;
  logs::Console& console_;
  Learner learner_;
  std::unique_ptr<Validator> validator_;
  Scorekeeper scores_;
  LateReader reports_;
  Progress progress_;
  std::string restored_carried_;
  Extras extras_;
  RunStore* store_ = nullptr;  // rank 0 alone has one, though all have a saver
  std::optional<Saver> saver_;
  std::optional<CurveWriter> curves_;
  std::optional<ProgressPrinter> printer_;
  std::vector<Observer*> observers_;  // those two, and then the host's

  Clock::time_point started_;
  SaveTimer save_timer_{options_.checkpoints};
  std::int64_t epoch_batches_ = 0;
  std::int64_t saved_step_ = -1;
  std::int64_t unsound_steps_ = 0;  // in a row
  bool has_met_empty_step_ = false;
  bool proven_sound_ = true;  // the present weights, by validation or as they were given
  bool has_stepped_ = false;
  std::set<std::string> warnings_passed_on_;
  bool save_wanted_ = false;
  bool stop_wanted_ = false;
  int stop_signal_ = 0;
};

}  // namespace cairnn::train
