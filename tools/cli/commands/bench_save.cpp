#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cairnn/backends/backends.h"
#include "cairnn/bench/bench.h"
#include "cairnn/nn/signals.h"
#include "cli/command.h"
#include "cli/commands/ckpt_report.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

void print_save_costs(const bench::SavingCosts& costs, const Device& device, std::int64_t repeats) {
  const auto ms = [&](const char* name) { return costs.milliseconds.at(name); };
  print_line(fmt::format("{} in {} tensors on {}; medians of {}, in ms",
                         bytes_for_people(costs.bytes), costs.tensors, device.name(), repeats));
  print_line(fmt::format(
      "stall          {:10.2f}  memcpy {:.2f}; p95 {:.2f}, maximum {:.2f}; slot wait {:.2f}",
      ms("stall"), ms("memcpy"), ms("stall_p95"), ms("stall_max"), ms("slot_wait")));
  if (!device.is_host()) {
    print_line(fmt::format("device stall   {:10.2f}  plain copy {:.2f}", ms("device_stall"),
                           ms("device_copy")));
  }
  print_line(
      fmt::format("until durable  {:10.2f}  raw write {:.2f}", ms("durable"), ms("raw_write")));
  print_line(fmt::format("restore        {:10.2f}", ms("restore")));
}

int run_bench_save(const Arguments& arguments) {
  const bench::SavingOptions options{.size = arguments.size("size"),
                                     .tensors = arguments.integer("tensors", 1, 500'000),
                                     .repeats = arguments.integer("repeats", 1),
                                     .dir = arguments.required("dir")};
  const lm::Settings settings = device_settings(arguments);
  // A stop waits for the round to end, so that the scratch folder is removed.
  const SignalScope signals;
  const auto control = join_replicas();
  const auto device = open_chosen_device(settings, control.get());
  // As in training, rank 0 alone holds slots and writes.
  if (control->rank() > 0) return kExitDone;
  const std::optional<bench::SavingCosts> costs = bench::measure_saving(*device, options);
  if (!costs) return kExitSignalBase + SignalScope::stop_signal();
  nlohmann::ordered_json result{{"bytes", costs->bytes},
                                {"tensors", costs->tensors},
                                {"repeats", options.repeats},
                                {"device", device->name()},
                                {"replicas", control->size()}};
  for (const auto& [name, time] : costs->milliseconds) result[name + "_ms"] = time;
  arguments.on("json") ? print_json(result) : print_save_costs(*costs, *device, options.repeats);
  return kExitDone;
}

}  // namespace

Command bench_save_command() {
  return {
      .name = "bench save",
      .summary = "measure what a checkpoint costs on your disk",
      .details =
          "The stall is the time that training would wait, and its limit is a memcpy. The time "
          "until durable includes checksums and syncs, and its limit is a raw write. It works in "
          "a temporary folder inside --dir, and needs memory for three times --size.",
      .flags = with_device_flags({{"size", "BYTES", "of the state, such as 256M", "1G"},
                                  {"dir", "DIR", "a folder on the disk to measure", "."},
                                  {"tensors", "N", "how many tensors the state is cut into", "64"},
                                  {"repeats", "N", "rounds to measure, after one to warm up", "5"},
                                  json_flag()}),
      .examples = {"cairnn bench save --size 1G --dir /scratch"},
      .run = run_bench_save};
}

}  // namespace cairnn::cli
