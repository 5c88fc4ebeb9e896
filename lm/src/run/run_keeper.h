#pragma once

#include <chrono>

#include "cairnn/lm/score.h"
#include "data/split_corpus.h"
#include "logs/event_log.h"
#include "run/start.h"
#include "train/training_loop.h"

namespace cairnn::lm {

/// Rank 0's part of a run: all that touches its folder outside the training loop. As an observer,
/// it shows a sample after each validation, and keeps result.json in line with the checkpoints.
class RunKeeper final : public Observer {
 public:
  /// The arguments must outlive it.
  RunKeeper(RunStart& start, const SplitCorpus& corpus, Device& device, int replicas,
            bool write_curves, logs::Console& console);

  /// Puts the starting state into the loop, and only then makes or changes the folder.
  train::Extras prepare(train::TrainingLoop& loop);
  /// Tests the best model if training is over, and writes result.json. `stopping` may cut the test
  /// short.
  RunResult conclude(const TrainResult& outcome, const std::function<bool()>& stopping);
  /// Writes result.json, or warns that it cannot.
  void refresh_result();

  void on_validation(const ValidationEvent& event) override;
  void on_saved(const ckpt::SaveResult& saved) override;

 private:
  /// Once the store is open. Every change to the folder goes through it.
  const ckpt::HeldFolder& held() const { return start_.store->folder(); }
  void write_file(const std::string& name, const std::string& contents) const;
  void claim_folder();
  void note_other_hardware() const;
  void enter_best(train::Progress& progress);
  /// Enters `saved` in the best list, as a checkpoint of ours that needs nothing outside it.
  void adopt_as_best(const SavedModel& saved, double perplexity);
  /// A best model may come from elsewhere, with a shape and ids of its own.
  std::optional<Score> score_split(const SavedModel& saved, const CorpusSplit& split, Pace pace,
                                   const std::function<bool()>& interrupted = {});
  void write_result();

  RunStart& start_;
  const SplitCorpus& corpus_;
  Device& device_;
  logs::Console& console_;
  std::filesystem::path folder_;
  RunResult result_;
  bool write_curves_;
  std::optional<logs::EventLog> samples_;
  bool vocabulary_written_ = false;
  std::chrono::steady_clock::time_point next_result_;
};

}  // namespace cairnn::lm
