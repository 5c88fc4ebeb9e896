#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <nlohmann/json.hpp>

#include "cairnn/core/precision.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/quantile.h"
#include "cli/replica_main.h"
#include "cli/scratch_folder.h"
#include "cli/train_options.h"
#include "data/text_batches.h"
#include "graph/mix.h"
#include "train/signals.h"
#include "train/step/execution.h"
#include "train/training_loop.h"

namespace cairnn::cli {
namespace {

constexpr std::int64_t kBenchCorpusSize = 1 << 24;
constexpr std::int64_t kFewestSavesInARound = 4;
// The first steps size work space and capture graphs.
constexpr int kWarmUpSteps = 3;

enum class Saves { none, blocking, background };
constexpr std::array<const char*, 3> kSavesNames = {"none", "blocking", "background"};

struct TrainBench {
  TrainSettings settings;
  std::int64_t vocab_size = 0;
  double seconds = 0;
  std::int64_t rounds = 0;
  std::filesystem::path dir;
};

lm::Ids random_ids(std::int64_t vocab_size) {
  return {kBenchCorpusSize, [vocab_size](std::int64_t position, std::span<std::int32_t> ids) {
            for (std::int32_t& id : ids) {
              id = static_cast<std::int32_t>(mix(0, position++) % vocab_size);
            }
          }};
}

/// The real training loop, timed between the reports of its steps.
class TimedRun {
 public:
  TimedRun(Device& device, const train::ReplicaGroup& replicas, const TrainBench& bench,
           Saves saves)
      : model_(model_shape(bench.settings, bench.vocab_size), model_dropouts(bench.settings)),
        batches_(random_ids(bench.vocab_size), bench.vocab_size, bench.settings.num_unrollings,
                 bench.settings.batch_size) {
    TrainerOptions options = trainer_options(bench.settings);
    options.epochs = std::numeric_limits<int>::max();
    options.checkpoints.folder.clear();
    if (saves != Saves::none) {
      options.checkpoints.folder = replicas.from_root([&] {
        store_.emplace(scratch_.emplace(bench.dir).path(),
                       [](const std::string& text) { warn(text); });
        return scratch_->path().string();
      });
    }
    loop_.emplace(device, replicas, model_, batches_, nullptr, options, silent_);
    loop_->begin(store_ ? &*store_ : nullptr,
                 {.on_step = [this](const train::StepReport& report) { time_step(report.step); },
                  .blocking_saves = saves == Saves::blocking});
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

 private:
  void time_step(std::int64_t step) {
    if (step == first_step_) first_ = std::chrono::steady_clock::now();
    if (step == last_step_) last_ = std::chrono::steady_clock::now();
  }

  logs::Console silent_{-1};
  lm::CharModel model_;
  lm::TrainingBatches batches_;
  std::optional<ScratchFolder> scratch_;
  std::optional<train::RunStore> store_;
  std::optional<train::TrainingLoop> loop_;
  std::int64_t first_step_ = 0;
  std::int64_t last_step_ = 0;
  std::chrono::steady_clock::time_point first_, last_;
};

std::int64_t steps_in_a_round(const TrainBench& bench, double seconds_a_step) {
  const auto steps = static_cast<std::int64_t>(
      std::max(1.0, bench.seconds / static_cast<double>(bench.rounds) / seconds_a_step));
  const std::int64_t every = bench.settings.save_every;
  return every == 0 ? steps : every * std::max(kFewestSavesInARound, steps / every);
}

struct Speeds {
  std::vector<double> seconds;  ///< the median for a step, for each way of saving
  train::Execution execution;
};

/// Nothing if a signal stopped it. The ways of saving take turns and are compared within each
/// round, so that a drift in the machine's speed cancels.
std::optional<Speeds> measure(Device& device, const train::ReplicaGroup& replicas,
                              const TrainBench& bench) {
  std::deque<TimedRun> runs;
  runs.emplace_back(device, replicas, bench, Saves::none);
  const std::optional<double> estimate = runs[0].seconds_a_step(2, kWarmUpSteps);
  if (!estimate) return {};
  const std::int64_t steps = std::stoll(
      replicas.from_root([&] { return std::to_string(steps_in_a_round(bench, *estimate)); }));
  if (bench.settings.save_every > 0) {
    runs.emplace_back(device, replicas, bench, Saves::blocking);
    runs.emplace_back(device, replicas, bench, Saves::background);
  }
  std::vector<std::vector<double>> times(runs.size());
  for (std::int64_t round = 0; round < bench.rounds; ++round) {
    for (std::size_t way = 0; way < runs.size(); ++way) {
      const auto time = runs[way].seconds_a_step(steps, round == 0 && way > 0 ? kWarmUpSteps : 1);
      if (!time) return {};
      times[way].push_back(*time);
    }
  }
  std::vector<double> medians;
  for (std::vector<double> ratios : times) {
    std::ranges::transform(ratios, times[0], ratios.begin(), std::divides());
    medians.push_back(quantile(times[0], 0.5) * quantile(ratios, 0.5));
  }
  return Speeds{medians, runs[0].execution()};
}

void print_speeds(const TrainBench& bench, const Device& device, int replicas,
                  const Speeds& speeds) {
  const std::vector<double>& seconds = speeds.seconds;
  const TrainSettings& s = bench.settings;
  const double characters = 1.0 * s.batch_size * s.num_unrollings * s.update_cycle;
  nlohmann::ordered_json json = {{"device", device.name()},
                                 {"description", device.description()},
                                 {"replicas", replicas},
                                 {"chars_per_second", characters / seconds[0]},
                                 {"step_ms", seconds[0] * 1e3},
                                 {"graphs", speeds.execution.graphs},
                                 {"rnn_plans", nlohmann::ordered_json::array()}};
  for (const RnnChoice& plan : speeds.execution.rnn_plans) {
    json["rnn_plans"].push_back(
        {{"algorithm", plan.algorithm}, {"precision", name_of(plan.precision)}});
  }
  std::string text = fmt::format(
      "{} {}x{}, batch {} x {}, {}, on {}{} ({}): {:.0f} characters/s, {:.3f} ms a step\n", s.model,
      s.num_layers, s.hidden_size, s.batch_size, s.num_unrollings, s.precision,
      replicas > 1 ? fmt::format("{} x ", replicas) : "", device.name(), device.description(),
      characters / seconds[0], seconds[0] * 1e3);
  for (std::size_t way = 1; way < seconds.size(); ++way) {
    const double overhead = (seconds[way] / seconds[0] - 1) * 100;
    json["save_every"] = s.save_every;
    json[kSavesNames.at(way)] = {{"chars_per_second", characters / seconds[way]},
                                 {"step_ms", seconds[way] * 1e3},
                                 {"overhead_percent", overhead}};
    text += fmt::format("{} saves every {} steps: {:.0f} characters/s, {:+.1f}% time\n",
                        kSavesNames.at(way), s.save_every, characters / seconds[way], overhead);
  }
  s.json ? print_json(json) : print(text);
}

int run_bench_train(const Arguments& arguments) {
  TrainSettings asked = read_settings(arguments);
  if (!arguments.given("save_every")) asked.save_every = 0;
  const TrainBench bench{.settings = resolve_settings(asked),
                         .vocab_size = arguments.integer("vocab_size", 1, 1 << 21),
                         .seconds = arguments.number("seconds", 0, 1e6),
                         .rounds = arguments.integer("rounds", 1, 1000),
                         .dir = arguments.required("dir")};
  const train::SignalScope signals;
  return run_as_replicas(
      {"bench", "train"}, arguments, bench.settings,
      [&](Runtime& runtime, const train::ReplicaGroup& replicas) {
        runtime.device = open_chosen_device(bench.settings.device_choice(), runtime.control.get());
        Device& device = *runtime.device;
        replicas.together(
            [&] { check_host_memory(bench.settings, bench.vocab_size, device.is_host()); });
        const std::optional<Speeds> speeds = measure(device, replicas, bench);
        if (!speeds) return kExitSignalBase + train::SignalScope::stop_signal();
        const std::vector<std::string> warnings = train::device_warnings(device, replicas);
        if (!replicas.is_root()) return kExitDone;
        for (const std::string& line : speeds->execution.lines) note(line);
        for (const std::string& warning : warnings) warn(warning);
        print_speeds(bench, device, replicas.size(), *speeds);
        return kExitDone;
      });
}

}  // namespace

Command bench_train_command() {
  std::vector<Flag> flags = {
      {"seconds", "S", "time each way of saving for about this long", "3", "Benchmark"},
      {"rounds", "N", "divide that time into this many rounds, and report the median", "3",
       "Benchmark"},
      {"vocab_size", "N", "distinct characters in the random text", "65", "Benchmark"},
      {"save_every", "N", "compare no saves, blocking saves and background saves every N steps", "",
       "Benchmark"},
      {"dir", "DIR", "where those saves go; they are removed afterwards", ".", "Benchmark"}};
  for (Flag& flag : train_step_flags()) flags.push_back(std::move(flag));
  flags.push_back(json_flag());
  flags.back().group = "Other";
  return {.name = "bench train",
          .summary = "measure training speed, and what saving costs",
          .details = "It times the real training loop on random text.",
          .flags = std::move(flags),
          .examples = {"cairnn bench train --hidden_size 512 --num_layers 3 --batch_size 64",
                       "cairnn bench train --save_every 100 --dir /scratch --json",
                       "mpirun -n 2 cairnn bench train --threads 1"},
          .run = run_bench_train};
}

}  // namespace cairnn::cli
