#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cairnn/backends/backends.h"
#include "cairnn/bench/bench.h"
#include "cairnn/nn/signals.h"
#include "cli/command.h"
#include "cli/commands/bench_report.h"
#include "cli/commands/ckpt_report.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

/// A time, and that of the plain operation which is its limit, by their names in SavingCosts.
struct CostRow {
  const char* label;
  std::string name, limit, limit_label;
};

std::vector<CostRow> cost_rows(const bench::SavingCosts& costs) {
  const std::string read =
      fmt::format("read, {} thread{}", costs.read_threads, costs.read_threads == 1 ? "" : "s");
  std::vector<CostRow> rows{{"stall", "stall", "memcpy", "memcpy, 1 thread"},
                            {"device stall", "device_stall", "device_copy", "copy to the host"},
                            {"until durable", "durable", "raw_write", "write and sync"},
                            {"restore, from disk", "restore", "raw_read", read},
                            {"restore, cached", "cached_restore", "cached_read", read},
                            {"cached, one pass", "one_pass_restore", "cached_read", read}};
  std::erase_if(rows, [&](const CostRow& row) { return !costs.milliseconds.contains(row.name); });
  return rows;
}

double rate_of(const bench::SavingCosts& costs, const std::string& name) {
  return gb_per_second(static_cast<double>(costs.bytes), costs.milliseconds.at(name));
}

void print_save_costs(const bench::SavingCosts& costs, const Device& device, std::int64_t repeats) {
  const auto ms = [&](const std::string& name) { return costs.milliseconds.at(name); };
  print_line(machine_line(device.name(), device.description(), 1, costs.file_system));
  print_line(fmt::format("{} in {} tensors; medians of {} rounds\n", bytes_for_people(costs.bytes),
                         costs.tensors, repeats));
  print_line(fmt::format("{:<18}{:>10}{:>8}{:>10}{:>12}{:>13}  {}", "measure", "ms", "GB/s",
                         "limit ms", "limit GB/s", "time / limit", "the limit"));
  for (const auto& [label, name, limit, limit_label] : cost_rows(costs)) {
    print_line(fmt::format("{:<18}{:>10.2f}{:>8.2f}{:>10.2f}{:>12.2f}{:>13.2f}  {}", label,
                           ms(name), rate_of(costs, name), ms(limit), rate_of(costs, limit),
                           ms(name) / ms(limit), limit_label));
  }
  for (const auto& [label, name] : {std::pair{"stall, p95", "stall_p95"},
                                    {"stall, longest", "stall_max"},
                                    {"wait for a buffer", "slot_wait"}}) {
    print_line(fmt::format("{:<18}{:>10.2f}", label, ms(name)));
  }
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
  nlohmann::ordered_json result{
      {"version", CAIRNN_VERSION},          {"bytes", costs->bytes},
      {"tensors", costs->tensors},          {"repeats", options.repeats},
      {"device", device->name()},           {"description", device->description()},
      {"replicas", control->size()},        {"file_system", costs->file_system},
      {"read_threads", costs->read_threads}};
  for (const auto& [name, time] : costs->milliseconds) result[name + "_ms"] = time;
  for (const CostRow& row : cost_rows(*costs)) {
    for (const std::string& name : {row.name, row.limit}) {
      result[name + "_gb_per_second"] = rate_of(*costs, name);
    }
  }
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
          "until durable includes checksums and syncs, and its limit is a raw write. A restore "
          "verifies every byte, and its limit is a plain read; both are timed from the disk and "
          "from the page cache. It works in "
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
