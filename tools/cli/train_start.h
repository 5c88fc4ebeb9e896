#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/train_record.h"
#include "cli/train_settings.h"
#include "logs/console.h"
#include "model/model_source.h"
#include "run/run_folder.h"
#include "train/state/run_store.h"

namespace cairnn::cli {

/// Where a `train` command starts from, as rank 0 finds it. Finding out makes no folder.
struct TrainStart {
  enum class Kind {
    fresh,       ///< from the seed, or from `weights`
    resumed,     ///< from the output folder's own `checkpoint`
    copied,      ///< from the `checkpoint` of another run of ours
    taken_over,  ///< from the `weights` of a foreign run, in place or not
  };

  Kind kind = Kind::fresh;
  TrainSettings settings;  ///< output_dir is the run folder, and num_epochs the run's end
  TrainRecord record;
  std::optional<text::Vocabulary> vocabulary;  ///< whose ids the run keeps
  /// If it was there. Reading the corpus takes long enough for another run to take its path.
  std::optional<ckpt::HeldFolder> folder_as_found;
  std::unique_ptr<train::RunStore> store;  ///< if the folder already has checkpoints of ours
  std::optional<ckpt::Reader> checkpoint;
  std::optional<ckpt::Reader> copied_best;  ///< of the run that `checkpoint` is copied from
  std::optional<lm::SavedModel> weights;
  std::optional<lm::SavedModel> best;  ///< to enter in the best list
  std::vector<SettingChange> changes;  ///< since `checkpoint`
  bool overwrite = false;
  bool extended = false;                  ///< a finished run gets more epochs
  std::optional<lm::RunResult> finished;  ///< if nothing is left to do
};

/// Throws InputError if the command does not fit what is in the folders that it names.
TrainStart find_start(const TrainSettings& asked, logs::Console& console);

/// Throws InputError if the run cannot go on with this text; else it records the text.
void accept_corpus(TrainStart& start, const text::Corpus& corpus);

std::unique_ptr<train::RunStore> open_store(const std::string& folder, logs::Console& console);

}  // namespace cairnn::cli
