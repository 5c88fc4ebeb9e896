#include <algorithm>
#include <filesystem>
#include <limits>

#include "cairnn/core/phrase.h"
#include "cairnn/text/shell_word.h"
#include "import/open_model.h"
#include "run/start.h"
#include "train/state/state_graph.h"

namespace cairnn::lm {
namespace {

// The run begins all the same, and the next command would resume it.
std::string start_again() { return spelled("`overwrite` (or another `output_dir`)"); }

void note_best_checkpoint(const RunStart& start, logs::Console& console) {
  const std::string& run = *start.settings.init_model;
  if (!std::filesystem::is_directory(std::filesystem::path(run) / "best_model")) return;
  const std::filesystem::path& taken = start.weights.value().checkpoint;
  try {
    const ckpt::Reader best =
        open_checkpoint({{.init_dir = run, .warn = [](const std::string&) {}}});
    if (best.step() == ckpt::Reader::open(taken).step()) return;
    console.info(
        phrase("`init_model` takes the run's latest checkpoint, {}, where eval and sample "
               "take its best; to start from the best, add {} and give `init_model` {}",
               taken.string(), start_again(), text::shell_word(best.path().string())));
  } catch (const ckpt::Error& error) {
    console.warn(error.what());
  }
}

std::string how_to_train_more(std::int64_t max_steps, std::int64_t step) {
  const std::int64_t steps = std::min(std::max<std::int64_t>(max_steps, 1),
                                      std::numeric_limits<std::int64_t>::max() - step);
  return phrase("For {} more steps, give `max_steps` {}", steps, step + steps);
}

void note_steps(const RunStart& start, logs::Console& console) {
  const Settings& settings = start.settings;
  train::Progress progress;
  if (start.checkpoint) progress = train::saved_progress(*start.checkpoint);
  if (start.weights) progress.step = progress.first_step = start.weights->step;
  const std::int64_t inherited = settings.init_model->empty() ? 0 : progress.first_step;
  const std::optional<std::int64_t> most =
      settings.max_steps.given() ? std::optional(*settings.max_steps) : std::nullopt;
  // A command that is run again finds its run at its limit, and 0 only ever means a copy.
  const bool is_repeat =
      most == progress.step && start.kind == RunStart::Kind::resumed && !start.extended;
  if (inherited > 0 && most && *most <= inherited) {
    console.warn(phrase(
        "`max_steps` {} trains nothing: the run inherits step {} from `init_model`. {}; to count "
        "from 0 with Adam afresh, add `weights_only` {}",
        *most, inherited, how_to_train_more(*most, progress.step), start_again()));
  } else if (most > 0 && *most <= progress.step && !is_repeat) {
    console.warn(phrase("`max_steps` {} trains nothing: the run is at step {}. {}", *most,
                        progress.step, how_to_train_more(*most, progress.step)));
  } else if (inherited > 0 && start.weights) {
    const std::string limit =
        most ? phrase(", so `max_steps` {} leaves {} to train", *most, *most - inherited) : "";
    console.info(
        phrase("the run inherits step {} from `init_model`{}; `num_epochs` counts only its "
               "own epochs, and `weights_only` would start at step 0",
               inherited, limit));
  }
}

void note_unused_weights_only(const RunStart& start, logs::Console& console) {
  const std::int64_t inherited = train::saved_progress(start.checkpoint.value()).first_step;
  if (inherited == 0) return;
  console.warn(
      phrase("`weights_only` has no effect: this run began without it, at step {}; to "
             "start again, add {}",
             inherited, start_again()));
}

}  // namespace

void explain_start(const RunStart& start, logs::Console& console) {
  if (start.weights && !start.settings.init_model->empty()) note_best_checkpoint(start, console);
  if (start.checkpoint && *start.settings.weights_only) note_unused_weights_only(start, console);
  if (!start.finished) note_steps(start, console);
}

}  // namespace cairnn::lm
