// Times training, and what saving adds to it. One loop runs all the blocks, since two would differ
// in where their memory lies, and no pairing cancels that.
//
// Invariant: a block begins with the writer idle, and its time runs until the writer is idle again.
// It begins with a save and ends where the next one would be due, so each write overlaps as many
// steps as in a long run. What is still pending then is charged in full, which errs high.

#include <algorithm>
#include <chrono>
#include <random>

#include "cairnn/bench/bench.h"
#include "cairnn/core/precision.h"
#include "cairnn/nn/signals.h"
#include "comparison.h"
#include "data/text_batches.h"
#include "graph/mix.h"
#include "model/char_model.h"
#include "settings/rules.h"
#include "settings/saved_settings.h"
#include "support.h"
#include "train/step/execution.h"
#include "train/training_loop.h"

namespace cairnn::bench {
namespace {

constexpr std::int64_t kCorpusSize = 1 << 24;
constexpr std::int64_t kFewestSavesInABlock = 2;
/// Blocks are then short, and the default of 3 rounds has an interval.
constexpr std::int64_t kPairsInARound = 2;
/// The first steps size work space and capture graphs.
constexpr int kWarmUpSteps = 3;
/// As a run does by default. The warm-up saves one more, so that each timed save prunes one.
constexpr int kKeptCheckpoints = 5;

struct Setup {
  const lm::Settings& settings;
  const TrainingOptions& options;
  Device& device;
  const train::ReplicaGroup& replicas;
  logs::Console& console;
};

data::Ids random_ids(std::int64_t vocab_size) {
  return {kCorpusSize, [vocab_size](std::int64_t position, std::span<std::int32_t> ids) {
            for (std::int32_t& id : ids) {
              id = static_cast<std::int32_t>(mix(0, position++) % vocab_size);
            }
          }};
}

/// Random text whose epoch never ends, since that would bring a validation and a save into a block.
class EndlessText final : public BatchSource {
 public:
  explicit EndlessText(const Setup& setup)
      : text_(random_ids(setup.options.vocab_size), setup.options.vocab_size,
              *setup.settings.num_unrollings, *setup.settings.batch_size) {}

  std::int64_t steps() const override { return text_.steps(); }
  std::int64_t streams() const override { return text_.streams(); }
  void start_epoch() override {}
  std::int64_t batches_left() const override { return std::int64_t{1} << 40; }
  void next(Device& device, StreamRange mine, const Tensor& inputs,
            const Tensor& targets) override {
    text_.next(device, mine, inputs, targets);
  }
  void visit(ckpt::Visitor& visitor) override { text_.visit(visitor); }

 private:
  data::TrainingBatches text_;
};

struct Stopped {};

/// The real training loop, a block of steps at a time.
class TimedRun final : public Observer {
 public:
  explicit TimedRun(const Setup& setup)
      : replicas_(setup.replicas), model_(setup.settings, setup.options.vocab_size), text_(setup) {
    TrainerOptions options =
        lm::trainer_options(setup.settings, {.handle_signals = false, .observers = {this}});
    options.epochs = 1;
    options.max_time = 0;
    options.checkpoints.folder.clear();
    options.checkpoints.save_every = 0;
    options.checkpoints.save_interval = 0;
    options.checkpoints.save_overhead = 0;
    options.checkpoints.max_to_keep = kKeptCheckpoints;
    if (*setup.settings.save_every > 0) {
      options.checkpoints.folder = replicas_.from_root([&] {
        store_.emplace(scratch_.emplace(setup.options.dir).path(), setup.console.warner());
        return scratch_->path().string();
      });
    }
    loop_.emplace(setup.device, replicas_, model_, text_, nullptr, options, silent_);
    loop_->begin(store_ ? &*store_ : nullptr, {.stays_open = true});
  }

  /// The seconds that a block takes. Any saves come before its first step, and `every` steps apart.
  /// Throws Stopped after a signal.
  double time_block(std::int64_t steps, Saves saves = Saves::none, std::int64_t every = 0) {
    is_background_ = saves == Saves::background;
    replicas_.together([] {});
    const auto start = std::chrono::steady_clock::now();
    if (saves == Saves::none) {
      take_steps(steps);
    } else {
      for (std::int64_t done = 0; done < steps; done += every) {
        loop_->save_between_validations();
        if (saves == Saves::blocking && store_) store_->manager().wait();
        take_steps(every);
      }
      replicas_.on_root([&] { finish_writing(); });
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void describe_saves(TrainingSpeed& speed) const {
    if (!scratch_) return;
    speed.file_system = file_system_of(scratch_->path());
    if (bytes_.empty()) return;
    speed.checkpoint_bytes = quantile(bytes_, 0.5);
    speed.stall_ms = quantile(stall_ms_, 0.5);
    speed.durable_ms = quantile(durable_ms_, 0.5);
  }

  train::Execution execution() { return train::Execution::of(loop_->learner()); }

  void on_saved(const ckpt::SaveResult& saved) override {
    if (!is_background_) return;
    bytes_.push_back(static_cast<double>(saved.bytes));
    stall_ms_.push_back(saved.stall_ms);
    durable_ms_.push_back(saved.durable_ms);
  }

 private:
  void take_steps(std::int64_t count) {
    loop_->set_max_steps(loop_->progress().step + count);
    if (loop_->run().signal != 0) throw Stopped();
  }

  void finish_writing() {
    store_->manager().wait();
    // A journalling file system frees a pruned checkpoint's blocks only at its next commit.
    ckpt::system_files().sync_dir(scratch_->path() / "save_model");
    for (const ckpt::SaveResult& saved : store_->manager().poll()) {
      if (saved.error.empty()) on_saved(saved);
    }
  }

  const train::ReplicaGroup& replicas_;
  logs::Console silent_{-1};
  lm::CharModel model_;
  EndlessText text_;
  std::optional<ScratchFolder> scratch_;
  std::optional<train::RunStore> store_;
  std::optional<train::TrainingLoop> loop_;
  bool is_background_ = false;
  std::vector<double> bytes_, stall_ms_, durable_ms_;
};

/// Rank 0's value, so that all replicas run the same blocks.
std::int64_t agreed(const Setup& setup, std::int64_t value) {
  return std::stoll(setup.replicas.from_root([&] { return std::to_string(value); }));
}

void time_steps(const Setup& setup, TimedRun& run, std::int64_t round_steps, TrainingSpeed& speed) {
  std::vector<double> times(setup.options.rounds);
  for (double& time : times) time = run.time_block(round_steps);
  speed.step_seconds = quantile(times, 0.5) / static_cast<double>(round_steps);
}

void time_saves(const Setup& setup, TimedRun& run, std::int64_t round_steps, TrainingSpeed& speed) {
  const std::int64_t every = *setup.settings.save_every;
  speed.pairs = kPairsInARound * setup.options.rounds;
  speed.block_steps = every * std::max(kFewestSavesInABlock, round_steps / kPairsInARound / every);
  run.time_block(kKeptCheckpoints + 1, Saves::blocking, 1);
  const BlockTimes times =
      take_turns(speed.pairs, setup.options.baseline, agreed(setup, std::random_device()()),
                 [&](Saves saves) { return run.time_block(speed.block_steps, saves, every); });
  speed.step_seconds = quantile(times.baseline, 0.5) / static_cast<double>(speed.block_steps);
  const Overhead blocking = overhead_of(times.blocking, times.baseline);
  const Overhead background = overhead_of(times.background, times.baseline);
  speed.blocking_step_seconds = speed.step_seconds * (1 + blocking.percent / 100);
  speed.background_step_seconds = speed.step_seconds * (1 + background.percent / 100);
  speed.blocking_overhead = blocking.interval;
  speed.background_overhead = background.interval;
  run.describe_saves(speed);
}

std::optional<TrainingSpeed> measure(const Setup& setup) {
  TimedRun run(setup);
  TrainingSpeed speed{setup.device.name(), setup.device.description()};
  try {
    run.time_block(kWarmUpSteps);
    const double step_seconds = run.time_block(2) / 2;
    const double round_seconds = setup.options.seconds / static_cast<double>(setup.options.rounds);
    const std::int64_t round_steps =
        agreed(setup, static_cast<std::int64_t>(std::max(1.0, round_seconds / step_seconds)));
    (*setup.settings.save_every > 0 ? time_saves : time_steps)(setup, run, round_steps, speed);
  } catch (const Stopped&) {
    return std::nullopt;
  }
  const train::Execution execution = run.execution();
  speed.graphs = execution.graphs;
  for (const RnnChoice& plan : execution.rnn_plans) {
    speed.rnn_plans.push_back({plan.algorithm, std::string(name_of(plan.precision))});
  }
  for (const std::string& line : execution.lines) setup.console.info(line);
  return speed;
}

}  // namespace

std::optional<TrainingSpeed> measure_training(const lm::Settings& settings,
                                              const TrainingOptions& options, Control* control) {
  if (options.vocab_size < 1 || options.rounds < 1 || !(options.seconds >= 0)) {
    throw InputError(phrase("`vocab_size` and `rounds` must be at least 1, and `seconds` 0"));
  }
  const lm::Settings resolved = lm::resolve_settings(lm::checked(settings));
  if (options.baseline != Saves::none && *resolved.save_every == 0) {
    throw InputError(phrase("a `baseline` that saves needs `save_every`"));
  }
  const train::ReplicaGroup replicas(control);
  logs::Console console = train::make_console({}, replicas.is_root());
  const std::unique_ptr<Device> device = lm::open_chosen_device(resolved, console, control);
  replicas.together(
      [&] { lm::check_host_memory(resolved, options.vocab_size, device->is_host()); });
  std::optional<TrainingSpeed> speed = measure({resolved, options, *device, replicas, console});
  for (const std::string& line : train::device_warnings(*device, replicas)) console.warn(line);
  return speed;
}

}  // namespace cairnn::bench
