#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "cairnn/bench/bench.h"
#include "cairnn/nn/signals.h"
#include "cli/command.h"
#include "cli/commands/bench_report.h"
#include "cli/commands/ckpt_report.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

/// In the order of bench::Saves.
constexpr std::array kWayNames{"none", "blocking", "background"};

/// What was measured, in the units that are printed.
struct SpeedReport {
  struct Way {
    const char* name;
    double seconds;
    std::optional<bench::Interval> interval;
  };

  const lm::Settings& settings;
  const bench::TrainingSpeed& speed;
  const std::string& baseline;
  int replicas;

  std::vector<Way> ways() const {
    if (!speed.blocking_step_seconds || !speed.background_step_seconds) return {};
    return {{"blocking", *speed.blocking_step_seconds, speed.blocking_overhead},
            {"background", *speed.background_step_seconds, speed.background_overhead}};
  }
  double rate(double seconds) const {
    return 1.0 * *settings.batch_size * *settings.num_unrollings * *settings.update_cycle / seconds;
  }
  double overhead(const Way& way) const { return (way.seconds / speed.step_seconds - 1) * 100; }
  double write_rate() const { return gb_per_second(speed.checkpoint_bytes, speed.durable_ms); }
  std::uint64_t bytes() const { return static_cast<std::uint64_t>(speed.checkpoint_bytes); }

  void print_as_json() const;
  void print_as_text() const;
};

void SpeedReport::print_as_json() const {
  using Json = nlohmann::ordered_json;
  Json all = {{"version", CAIRNN_VERSION},
              {"device", speed.device},
              {"description", speed.description},
              {"replicas", replicas},
              {"chars_per_second", rate(speed.step_seconds)},
              {"step_ms", speed.step_seconds * 1e3},
              {"graphs", speed.graphs},
              {"rnn_plans", Json::array()}};
  for (const bench::TrainingSpeed::Plan& plan : speed.rnn_plans) {
    all["rnn_plans"].push_back({{"algorithm", plan.algorithm}, {"precision", plan.precision}});
  }
  if (!ways().empty()) {
    all.update({{"save_every", *settings.save_every},
                {"baseline", baseline},
                {"pairs", speed.pairs},
                {"block_steps", speed.block_steps},
                {"file_system", speed.file_system},
                {"checkpoint_bytes", bytes()},
                {"stall_ms", speed.stall_ms},
                {"durable_ms", speed.durable_ms},
                {"durable_gb_per_second", write_rate()}});
  }
  for (const Way& way : ways()) {
    all[way.name] = {
        {"chars_per_second", rate(way.seconds)},
        {"step_ms", way.seconds * 1e3},
        {"overhead_percent", overhead(way)},
        {"overhead_interval", way.interval ? Json{way.interval->low, way.interval->high} : Json()}};
  }
  print_json(all);
}

void SpeedReport::print_as_text() const {
  print_line(machine_line(speed.device, speed.description, replicas, speed.file_system));
  const std::string model =
      fmt::format("{} {}x{}, batch {} x {}, {}", settings.text("model"), *settings.num_layers,
                  *settings.hidden_size, *settings.batch_size, *settings.num_unrollings,
                  settings.text("precision"));
  if (ways().empty()) {
    return print_line(fmt::format("{}: {:.0f} characters/s, {:.3f} ms a step", model,
                                  rate(speed.step_seconds), speed.step_seconds * 1e3));
  }
  print_line(fmt::format(
      "{}; a save every {}; {} pairs of blocks of {} steps\n", model,
      *settings.save_every == 1 ? "step" : fmt::format("{} steps", *settings.save_every),
      speed.pairs, speed.block_steps));
  print_line(fmt::format("{:<21}{:>14}{:>12}{:>10}{:>20}", "saves", "characters/s", "ms a step",
                         "overhead", "95% interval"));
  const auto speeds = [&](const std::string& name, double seconds) {
    return fmt::format("{:<21}{:>14.0f}{:>12.3f}", name, rate(seconds), seconds * 1e3);
  };
  print_line(speeds(baseline + " (baseline)", speed.step_seconds));
  for (const Way& way : ways()) {
    const std::string interval =
        way.interval ? fmt::format("{:+.1f}% to {:+.1f}%", way.interval->low, way.interval->high)
                     : "needs --rounds 3";
    print_line(
        fmt::format("{}{:>+9.1f}%{:>20}", speeds(way.name, way.seconds), overhead(way), interval));
  }
  print_line(fmt::format(
      "\na background save of {}: stall {:.2f} ms, durable after {:.2f} ms, {:.2f} GB/s (medians)",
      bytes_for_people(bytes()), speed.stall_ms, speed.durable_ms, write_rate()));
}

int run_bench_train(const Arguments& arguments) {
  bool json = false;
  lm::Settings settings = read_settings(arguments, &json);
  if (!arguments.given("save_every")) settings.save_every = 0;
  const std::string baseline = arguments.choice("baseline", {kWayNames.begin(), kWayNames.end()});
  const auto way = std::ranges::find(kWayNames, baseline) - kWayNames.begin();
  const bench::TrainingOptions options{.vocab_size = arguments.integer("vocab_size", 1, 1 << 21),
                                       .seconds = arguments.number("seconds", 0, 1e6),
                                       .rounds = arguments.integer("rounds", 1, 1000),
                                       .dir = arguments.required("dir"),
                                       .baseline = static_cast<bench::Saves>(way)};
  return run_as_replicas(arguments, {"cairnn", "bench", "train"}, settings, [&](Control& control) {
    const auto speed = bench::measure_training(settings, options, &control);
    if (speed && control.rank() == 0) {
      const SpeedReport report{settings, *speed, baseline, control.size()};
      json ? report.print_as_json() : report.print_as_text();
    }
    return speed ? kExitDone : kExitSignalBase + SignalScope::stop_signal();
  });
}

}  // namespace

Command bench_train_command() {
  std::vector<Flag> flags = {
      {"seconds", "S", "time each way of saving for about this long", "3", "Benchmark"},
      {"rounds", "N", "divide that time into this many rounds", "3", "Benchmark"},
      {"vocab_size", "N", "distinct characters in the random text", "65", "Benchmark"},
      {"save_every", "N", "compare no saves, blocking saves and background saves every N steps", "",
       "Benchmark"},
      {"baseline", "WAY",
       "the saves that both ways are compared with: none, blocking or background", "none",
       "Benchmark"},
      {"dir", "DIR", "where those saves go; they are removed afterwards", ".", "Benchmark"}};
  for (Flag& flag : setting_flags({"Model", "Each step", "Device"}))
    flags.push_back(std::move(flag));
  flags.insert(flags.end(), {config_flag(), json_flag("Other")});
  return {
      .name = "bench train",
      .summary = "measure training speed, and what saving costs",
      .details =
          "It times the real training loop on random text. With --save_every, short blocks of "
          "steps with and without saves take turns, and each pays for the writes that it leaves "
          "pending. More --rounds narrow the overhead's 95% interval.",
      .flags = std::move(flags),
      .examples = {"cairnn bench train --hidden_size 512 --num_layers 3 --batch_size 64",
                   "cairnn bench train --save_every 100 --rounds 30 --dir /scratch --json",
                   "mpirun -n 2 cairnn bench train --threads 1"},
      .run = run_bench_train};
}

}  // namespace cairnn::cli
