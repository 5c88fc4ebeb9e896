#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cairnn/bench/bench.h"
#include "cairnn/nn/signals.h"
#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

void print_speed(const lm::Settings& s, const bench::TrainingSpeed& speed, int replicas,
                 bool json) {
  const double characters = 1.0 * *s.batch_size * *s.num_unrollings * *s.update_cycle;
  nlohmann::ordered_json all = {{"device", speed.device},
                                {"description", speed.description},
                                {"replicas", replicas},
                                {"chars_per_second", characters / speed.step_seconds},
                                {"step_ms", speed.step_seconds * 1e3},
                                {"graphs", speed.graphs},
                                {"rnn_plans", nlohmann::ordered_json::array()}};
  for (const bench::TrainingSpeed::Plan& plan : speed.rnn_plans) {
    all["rnn_plans"].push_back({{"algorithm", plan.algorithm}, {"precision", plan.precision}});
  }
  std::string text = fmt::format(
      "{} {}x{}, batch {} x {}, {}, on {}{} ({}): {:.0f} characters/s, {:.3f} ms a step\n",
      s.text("model"), *s.num_layers, *s.hidden_size, *s.batch_size, *s.num_unrollings,
      s.text("precision"), replicas > 1 ? fmt::format("{} x ", replicas) : "", speed.device,
      speed.description, characters / speed.step_seconds, speed.step_seconds * 1e3);
  for (const auto& [way, seconds] : {std::pair{"blocking", speed.blocking_step_seconds},
                                     {"background", speed.background_step_seconds}}) {
    if (!seconds) continue;
    const double overhead = (*seconds / speed.step_seconds - 1) * 100;
    all["save_every"] = *s.save_every;
    all[way] = {{"chars_per_second", characters / *seconds},
                {"step_ms", *seconds * 1e3},
                {"overhead_percent", overhead}};
    text += fmt::format("{} saves every {} steps: {:.0f} characters/s, {:+.1f}% time\n", way,
                        *s.save_every, characters / *seconds, overhead);
  }
  json ? print_json(all) : print(text);
}

int run_bench_train(const Arguments& arguments) {
  bool json = false;
  lm::Settings settings = read_settings(arguments, &json);
  if (!arguments.given("save_every")) settings.save_every = 0;
  const bench::TrainingOptions options{.vocab_size = arguments.integer("vocab_size", 1, 1 << 21),
                                       .seconds = arguments.number("seconds", 0, 1e6),
                                       .rounds = arguments.integer("rounds", 1, 1000),
                                       .dir = arguments.required("dir")};
  return run_as_replicas(arguments, {"cairnn", "bench", "train"}, settings, [&](Control& control) {
    const auto speed = bench::measure_training(settings, options, &control);
    if (speed && control.rank() == 0) print_speed(settings, *speed, control.size(), json);
    return speed ? kExitDone : kExitSignalBase + SignalScope::stop_signal();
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
  for (Flag& flag : setting_flags({"Model", "Each step", "Device"}))
    flags.push_back(std::move(flag));
  flags.insert(flags.end(), {config_flag(), json_flag("Other")});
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
