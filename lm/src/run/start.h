#pragma once

// The same settings, given again, must find the run that they began and go on with it; settings
// that do not fit the folder must change nothing in it. So all is decided here, before any write.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/text/corpus.h"
#include "logs/console.h"
#include "model/saved_model.h"
#include "run/records.h"
#include "settings/saved_settings.h"
#include "train/state/run_store.h"
#include "train/step/replica_group.h"

namespace cairnn::lm {

/// Where a run starts from, as rank 0 finds it. Only a mirror makes it create the folder.
struct RunStart {
  enum class Kind {
    fresh,       ///< from the seed, or from `weights`
    resumed,     ///< from the output folder's own `checkpoint`
    copied,      ///< from the `checkpoint` of another run of ours
    taken_over,  ///< from the `weights` of a foreign run, in place or not
  };

  Kind kind = Kind::fresh;
  Settings settings;  ///< output_dir is the run folder, and num_epochs the run's end
  RunOrigin origin;
  std::vector<std::string> notices;            ///< about what the settings imply
  std::optional<text::Vocabulary> vocabulary;  ///< whose ids the run keeps
  /// If it was there. Reading the corpus takes long enough for another run to take its path.
  std::optional<ckpt::HeldFolder> folder_as_found;
  std::unique_ptr<train::RunStore> store;  ///< if the folder has checkpoints of ours, or a mirror
  std::optional<ckpt::Reader> checkpoint;
  std::optional<ckpt::Reader> copied_best;  ///< of the run that `checkpoint` is copied from
  std::optional<SavedModel> weights;
  std::optional<SavedModel> best;      ///< to enter in the best list
  std::vector<SettingChange> changes;  ///< since `checkpoint`
  bool overwrite = false;
  bool extended = false;              ///< a finished run gets more epochs
  std::optional<RunResult> finished;  ///< if nothing is left to do
};

/// Throws InputError if the settings do not fit what is in the folders that they name.
RunStart find_start(const Settings& asked, const train::ReplicaGroup& replicas, bool handle_signals,
                    logs::Console& console);

/// Throws InputError if the run cannot go on with this text; else it records the text.
void accept_corpus(RunStart& start, const text::Corpus& corpus);

/// Says what surprises people about a start: that `init_model` takes a run's latest checkpoint,
/// that `max_steps` counts from the first run's step 0, and that a resumed run starts only once.
void explain_start(const RunStart& start, logs::Console& console);

}  // namespace cairnn::lm
