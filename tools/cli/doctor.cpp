#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "cairnn/backends/backends.h"
#include "cli/command.h"
#include "cli/device_flags.h"
#include "cli/output.h"
#include "plugin_loader.h"
#include "self_check.h"
#include "text/unicode.h"

namespace cairnn::cli {
namespace {

struct Diagnosis {
  std::string name;
  std::string description;
  std::vector<CheckedPart> parts;
  std::string failure;  ///< why the checks could not run

  bool passed() const {
    return failure.empty() && std::ranges::all_of(parts, &CheckedPart::passed);
  }
};

struct PluginState {
  bool built = false;
  std::string problem;  ///< why it cannot be used here
};

Diagnosis diagnose(std::string name, Precision precision,
                   const std::function<std::unique_ptr<Device>()>& open) {
  Diagnosis diagnosis{std::move(name)};
  try {
    const auto device = open();
    diagnosis.description = device->description();
    diagnosis.parts = compare_with_cpu(*device, precision);
  } catch (const std::exception& error) {
    diagnosis.failure = error.what();
  }
  return diagnosis;
}

std::vector<Diagnosis> diagnose_devices(Precision precision, int gpus) {
  // The CPU has no tf32.
  const Precision on_cpu = precision == Precision::tf32 ? Precision::fp32 : precision;
  std::vector<Diagnosis> devices = {
      diagnose("cpu", on_cpu, [&] { return open_device("cpu", {.precision = on_cpu}); })};
  for (int index = 0; index < gpus; ++index) {
    // open_device would stop at the first part that fails.
    devices.push_back(diagnose(fmt::format("cuda:{}", index), precision, [&] {
      return cuda_plugin().open(index, {.precision = precision});
    }));
  }
  return devices;
}

PluginState mpi_state() {
  try {
    mpi_plugin();
    return {built_with_mpi()};
  } catch (const std::exception& error) {
    return {built_with_mpi(), error.what()};
  }
}

void print_plugin(const char* name, const PluginState& state) {
  print_line(fmt::format("{}: {}{}{}", name, state.built ? "built in" : "not built in",
                         state.problem.empty() ? "" : "; ", text::printable(state.problem)));
}

void print_diagnosis(const Diagnosis& device) {
  print_line(fmt::format("\n{}: {}", device.name, device.description));
  if (!device.failure.empty()) print_line("  FAILED: " + text::printable(device.failure));
  for (const CheckedPart& part : device.parts) {
    print_line(fmt::format("  {:<18}{:<8}error {:.1e}, limit {:.0e}", part.name,
                           part.passed() ? "ok" : "WRONG", part.error, part.tolerance));
  }
}

nlohmann::ordered_json text_or_null(const std::string& text) {
  return text.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(text);
}

nlohmann::ordered_json plugin_json(const PluginState& state) {
  return {{"built", state.built}, {"problem", text_or_null(state.problem)}};
}

nlohmann::ordered_json diagnoses_json(const std::vector<Diagnosis>& devices) {
  auto list = nlohmann::ordered_json::array();
  for (const Diagnosis& device : devices) {
    auto checks = nlohmann::ordered_json::array();
    for (const CheckedPart& part : device.parts) {
      checks.push_back({{"name", part.name},
                        {"ok", part.passed()},
                        {"error", part.error},
                        {"limit", part.tolerance}});
    }
    list.push_back({{"name", device.name},
                    {"description", device.description},
                    {"ok", device.passed()},
                    {"problem", text_or_null(device.failure)},
                    {"checks", checks}});
  }
  return list;
}

int run_doctor(const Arguments& arguments) {
  const Precision precision = parse_precision("--precision", arguments.text("precision"));
  PluginState cuda{built_with_cuda()};
  const auto devices = diagnose_devices(precision, count_gpus(cuda.problem));
  const PluginState mpi = mpi_state();
  const bool healthy = std::ranges::all_of(devices, &Diagnosis::passed);
  if (arguments.on("json")) {
    print_json({{"version", CAIRNN_VERSION},
                {"ok", healthy},
                {"cuda", plugin_json(cuda)},
                {"mpi", plugin_json(mpi)},
                {"devices", diagnoses_json(devices)}});
  } else {
    print_line("cairnn " CAIRNN_VERSION);
    print_plugin("CUDA", cuda);
    print_plugin("MPI", mpi);
    for (const Diagnosis& device : devices) print_diagnosis(device);
  }
  return healthy ? kExitDone : kExitFailed;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "show what is built in, and check each device",
          .details =
              "Runs a small case of each kernel and cell on every device, and compares the results "
              "with those of one CPU thread in fp32. Exits with 1 if a device fails; having no GPU "
              "is no failure.",
          .flags = {{"precision", "NAME", kPrecisionHelp, "fp32"}, json_flag()},
          .examples = {"cairnn doctor", "cairnn doctor --precision bf16 --json"},
          .run = run_doctor};
}

}  // namespace cairnn::cli
