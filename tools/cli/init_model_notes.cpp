#include "cli/init_model_notes.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include "text/shell_word.h"
#include "train/state_graph.h"

namespace cairnn::cli {
namespace {

// The run begins all the same, and the next command would resume it.
constexpr const char* kStartAgain = "--overwrite (or another --output_dir)";

void note_best_checkpoint(const TrainStart& start, logs::Console& console) {
  const std::string& run = start.settings.init_model;
  if (!std::filesystem::is_directory(std::filesystem::path(run) / "best_model")) return;
  const std::filesystem::path& taken = start.weights.value().checkpoint;
  try {
    const ckpt::Reader best = lm::open_checkpoint({.run = run, .warn = [](const std::string&) {}});
    if (best.step() == ckpt::Reader::open(taken).step()) return;
    console.info(
        fmt::format("--init_model takes the run's latest checkpoint, {}, where eval and sample "
                    "take its best; to start from the best, add {} and give --init_model {}",
                    taken.string(), kStartAgain, text::shell_word(best.path().string())));
  } catch (const ckpt::Error& error) {
    console.warn(error.what());
  }
}

void note_inherited_step(const TrainStart& start, logs::Console& console) {
  const TrainSettings& settings = start.settings;
  const std::int64_t inherited = start.weights
                                     ? start.weights->step
                                     : train::saved_progress(start.checkpoint.value()).first_step;
  if (inherited == 0) return;
  if (settings.max_steps && *settings.max_steps <= inherited) {
    const std::int64_t steps = std::min(std::max<std::int64_t>(*settings.max_steps, 1),
                                        std::numeric_limits<std::int64_t>::max() - inherited);
    console.warn(fmt::format(
        "--max_steps {0} trains nothing: the run inherits step {1} from --init_model. For {2} more "
        "steps, give --max_steps {3}; to count from 0 with Adam afresh, add --weights_only {4}",
        *settings.max_steps, inherited, steps, inherited + steps, kStartAgain));
  } else if (start.weights) {
    const std::string limit =
        settings.max_steps ? fmt::format(", so --max_steps {} leaves {} to train",
                                         *settings.max_steps, *settings.max_steps - inherited)
                           : "";
    console.info(
        fmt::format("the run inherits step {} from --init_model{}; --num_epochs counts only its "
                    "own epochs, and --weights_only would start at step 0",
                    inherited, limit));
  }
}

}  // namespace

void explain_init_model(const TrainStart& start, logs::Console& console) {
  if (start.weights) note_best_checkpoint(start, console);
  if (!start.finished) note_inherited_step(start, console);
}

}  // namespace cairnn::cli
