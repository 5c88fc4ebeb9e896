#pragma once

#include <chrono>

#include "cli/train_start.h"
#include "run/run_folder.h"
#include "train/training_loop.h"

namespace cairnn::cli {

/// Rank 0's part of `train`: all that touches the run folder outside the training loop.
class TrainRun {
 public:
  /// The arguments must outlive it.
  TrainRun(TrainStart& start, const text::Corpus& corpus, Device& device, logs::Console& console);

  /// Puts the starting state into the loop, and only then makes or changes the folder.
  train::Extras prepare(train::TrainingLoop& loop, const lm::CharModel& model);
  /// Tests the best model if training is over, and writes result.json. A signal that cuts the test
  /// short goes into `outcome`.
  const lm::RunResult& conclude(TrainResult& outcome);
  /// Brings result.json in line with the checkpoints on disk, or warns that it cannot.
  void refresh_result();

 private:
  /// Once the store is open. Every change to the folder goes through it.
  const ckpt::HeldFolder& held() const { return start_.store->folder(); }
  void claim_folder();
  void enter_best(train::Progress& progress);
  void write_result();
  void write_result_now_and_then();
  bool test_best_model();

  TrainStart& start_;
  const text::Corpus& corpus_;
  text::Splits splits_;
  Device& device_;
  logs::Console& console_;
  std::filesystem::path folder_;
  lm::RunResult result_;
  bool vocabulary_written_ = false;
  std::chrono::steady_clock::time_point next_result_;
};

}  // namespace cairnn::cli
