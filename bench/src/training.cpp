#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>

#include "cairnn/bench/bench.h"
#include "cairnn/core/precision.h"
#include "cairnn/nn/signals.h"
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
constexpr std::int64_t kFewestSavesInARound = 4;
// The first steps size work space and capture graphs.
constexpr int kWarmUpSteps = 3;

enum class Saves { none, blocking, background };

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

/// The real training loop, timed between the reports of its steps.
class TimedRun final : public Observer {
 public:
  TimedRun(const Setup& setup, Saves saves)
      : model_(setup.settings, setup.options.vocab_size),
        batches_(random_ids(setup.options.vocab_size), setup.options.vocab_size,
                 *setup.settings.num_unrollings, *setup.settings.batch_size) {
    TrainerOptions options =
        lm::trainer_options(setup.settings, {.handle_signals = false, .observers = {this}});
    options.epochs = std::numeric_limits<int>::max();
    options.checkpoints.folder.clear();
    if (saves != Saves::none) {
      options.checkpoints.folder = setup.replicas.from_root([&] {
        store_.emplace(scratch_.emplace(setup.options.dir).path(), setup.console.warner());
        return scratch_->path().string();
      });
    }
    loop_.emplace(setup.device, setup.replicas, model_, batches_, nullptr, options, silent_);
    loop_->begin(store_ ? &*store_ : nullptr, {.blocking_saves = saves == Saves::blocking});
  }

  /// Nothing if a signal stopped it.
  std::optional<double> seconds_a_step(std::int64_t steps, std::int64_t untimed_steps) {
    first_step_ = loop_->progress().step + untimed_steps;
    last_step_ = first_step_ + steps;
    // A GPU's last reports arrive together, so they are not timed either.
    loop_->set_max_steps(last_step_ + loop_->report_lag());
    if (loop_->run().signal != 0) return std::nullopt;
    return std::chrono::duration<double>(last_ - first_).count() / static_cast<double>(steps);
  }

  train::Execution execution() { return train::Execution::of(loop_->learner()); }

  void on_step(const StepEvent& event) override {
    if (event.step == first_step_) first_ = std::chrono::steady_clock::now();
    if (event.step == last_step_) last_ = std::chrono::steady_clock::now();
  }

 private:
  logs::Console silent_{-1};
  lm::CharModel model_;
  data::TrainingBatches batches_;
  std::optional<ScratchFolder> scratch_;
  std::optional<train::RunStore> store_;
  std::optional<train::TrainingLoop> loop_;
  std::int64_t first_step_ = 0;
  std::int64_t last_step_ = 0;
  std::chrono::steady_clock::time_point first_, last_;
};

std::int64_t steps_in_a_round(const Setup& setup, double seconds_a_step) {
  const double seconds = setup.options.seconds / static_cast<double>(setup.options.rounds);
  const auto steps = static_cast<std::int64_t>(std::max(1.0, seconds / seconds_a_step));
  const std::int64_t every = *setup.settings.save_every;
  return every == 0 ? steps : every * std::max(kFewestSavesInARound, steps / every);
}

/// The ways of saving take turns and are compared within each round, so that a drift in the
/// machine's speed cancels.
std::optional<TrainingSpeed> measure(const Setup& setup) {
  std::deque<TimedRun> runs;
  runs.emplace_back(setup, Saves::none);
  const std::optional<double> estimate = runs[0].seconds_a_step(2, kWarmUpSteps);
  if (!estimate) return {};
  const std::int64_t steps = std::stoll(
      setup.replicas.from_root([&] { return std::to_string(steps_in_a_round(setup, *estimate)); }));
  if (*setup.settings.save_every > 0) {
    runs.emplace_back(setup, Saves::blocking);
    runs.emplace_back(setup, Saves::background);
  }
  std::vector<std::vector<double>> times(runs.size());
  for (std::int64_t round = 0; round < setup.options.rounds; ++round) {
    for (std::size_t way = 0; way < runs.size(); ++way) {
      const auto time = runs[way].seconds_a_step(steps, round == 0 && way > 0 ? kWarmUpSteps : 1);
      if (!time) return {};
      times[way].push_back(*time);
    }
  }
  TrainingSpeed speed{setup.device.name(), setup.device.description(), quantile(times[0], 0.5)};
  for (std::size_t way = 1; way < runs.size(); ++way) {
    std::ranges::transform(times[way], times[0], times[way].begin(), std::divides());
    (way == 1 ? speed.blocking_step_seconds : speed.background_step_seconds) =
        speed.step_seconds * quantile(times[way], 0.5);
  }
  const train::Execution execution = runs[0].execution();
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
