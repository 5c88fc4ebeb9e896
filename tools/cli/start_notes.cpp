#include "cli/start_notes.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include "cairnn/text/shell_word.h"
#include "train/state/state_graph.h"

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

std::string how_to_train_more(std::int64_t max_steps, std::int64_t step) {
  const std::int64_t steps = std::min(std::max<std::int64_t>(max_steps, 1),
                                      std::numeric_limits<std::int64_t>::max() - step);
  return fmt::format("For {} more steps, give --max_steps {}", steps, step + steps);
}

void note_steps(const TrainStart& start, logs::Console& console) {
  const TrainSettings& settings = start.settings;
  train::Progress progress;
  if (start.checkpoint) progress = train::saved_progress(*start.checkpoint);
  if (start.weights) progress.step = progress.first_step = start.weights->step;
  const std::int64_t inherited = settings.init_model.empty() ? 0 : progress.first_step;
  const std::optional<std::int64_t> most = settings.max_steps;
  // A command that is run again finds its run at its limit, and 0 only ever means a copy.
  const bool is_repeat =
      most == progress.step && start.kind == TrainStart::Kind::resumed && !start.extended;
  if (inherited > 0 && most && *most <= inherited) {
    console.warn(fmt::format(
        "--max_steps {} trains nothing: the run inherits step {} from --init_model. {}; to count "
        "from 0 with Adam afresh, add --weights_only {}",
        *most, inherited, how_to_train_more(*most, progress.step), kStartAgain));
  } else if (most > 0 && *most <= progress.step && !is_repeat) {
    console.warn(fmt::format("--max_steps {} trains nothing: the run is at step {}. {}", *most,
                             progress.step, how_to_train_more(*most, progress.step)));
  } else if (inherited > 0 && start.weights) {
    const std::string limit =
        most ? fmt::format(", so --max_steps {} leaves {} to train", *most, *most - inherited) : "";
    console.info(
        fmt::format("the run inherits step {} from --init_model{}; --num_epochs counts only its "
                    "own epochs, and --weights_only would start at step 0",
                    inherited, limit));
  }
}

void note_unused_weights_only(const TrainStart& start, logs::Console& console) {
  const std::int64_t inherited = train::saved_progress(start.checkpoint.value()).first_step;
  if (inherited == 0) return;
  console.warn(
      fmt::format("--weights_only has no effect: this run began without it, at step {}; to "
                  "start again, add {}",
                  inherited, kStartAgain));
}

}  // namespace

void explain_start(const TrainStart& start, logs::Console& console) {
  if (start.weights && !start.settings.init_model.empty()) note_best_checkpoint(start, console);
  if (start.checkpoint && start.settings.weights_only) note_unused_weights_only(start, console);
  if (!start.finished) note_steps(start, console);
}

}  // namespace cairnn::cli
