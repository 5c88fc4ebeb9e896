#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "cairnn/core/adam_update.h"
#include "cairnn/nn/trainer.h"
#include "train/reporter.h"
#include "train/state/saver.h"
#include "train/validator.h"

namespace cairnn::train {

/// What `cairnn train` and the benchmark add to the public trainer.
struct Extras {
  Annotations annotations;
  std::optional<double> score_to_beat;
  bool verbose = false;
  std::string reset_decay_name = "OptimizerOptions::reset_decay";
  std::function<void()> on_validated;  ///< on rank 0 alone
  std::function<void()> on_durable;    ///< likewise
  std::function<void(const StepReport&)> on_step;
  /// Waits for each save, to show what background saves gain.
  bool blocking_saves = false;
};

/// A run from its start or a checkpoint to its end or a stop. All replicas make the same calls, and
/// take every decision from what they share: the progress, and the votes in a step's report.
class TrainingLoop {
 public:
  /// The arguments but `options` must outlive it. It touches no file.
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
  std::int64_t report_lag() const { return reports_.lag(); }

 private:
  using Clock = std::chrono::steady_clock;

  bool complete() const { return progress_.reached(options_.epochs, options_.patience); }
  double epochs_done() const;
  logs::Progress position() const;
  bool has_lost_folder() { return saver_ && saver_->has_lost_folder(); }
  Votes cast_votes();
  void take_step();
  double next_schedule_factor() const;
  void say_decayed_rate();
  void say_what_runs();
  void pass_on_device_warnings();
  void end_epoch();
  void read_reports(bool catch_up);
  void count_votes(const StepTally& tally);
  void validate();
  bool probe_weights();
  void save_between_validations();
  void save(ckpt::SaveOptions how);
  void close();
  [[noreturn]] void give_up();

  TrainerOptions options_;
  const Model& model_;
  logs::Console& console_;
  Learner learner_;
  std::optional<Validator> validator_;
  LateReader reports_;
  Progress progress_;
  std::vector<float> restored_carried_;
  Score restored_point_;
  Extras extras_;
  std::optional<Saver> saver_;
  std::optional<Reporter> reporter_;

  Clock::time_point started_;
  Clock::time_point last_save_vote_;
  std::int64_t epoch_batches_ = 0;
  std::int64_t saved_step_ = -1;
  std::int64_t unsound_steps_ = 0;  // in a row
  bool proven_sound_ = true;        // the present weights, by validation or as they were given
  bool has_stepped_ = false;
  std::set<std::string> warnings_passed_on_;
  bool save_wanted_ = false;
  bool stop_wanted_ = false;
  int stop_signal_ = 0;
};

}  // namespace cairnn::train
