#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cairnn/backends/diagnose.h"
#include "cairnn/text/printable.h"
#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "cli/output.h"

namespace cairnn::cli {
namespace {

void print_plugin(const char* name, const Diagnosis::Plugin& state) {
  print_line(fmt::format("{}: {}{}{}", name, state.built ? "built in" : "not built in",
                         state.problem.empty() ? "" : "; ", text::printable(state.problem)));
}

void print_diagnosis(const Diagnosis::CheckedDevice& device) {
  print_line(fmt::format("\n{}: {}", device.name, device.description));
  if (!device.problem.empty()) print_line("  FAILED: " + text::printable(device.problem));
  for (const Diagnosis::Check& part : device.checks) {
    print_line(fmt::format("  {:<18}{:<8}error {:.1e}, limit {:.0e}", part.name,
                           part.passed() ? "ok" : "WRONG", part.error, part.tolerance));
  }
}

nlohmann::ordered_json text_or_null(const std::string& text) {
  return text.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(text);
}

nlohmann::ordered_json plugin_json(const Diagnosis::Plugin& state) {
  return {{"built", state.built}, {"problem", text_or_null(state.problem)}};
}

nlohmann::ordered_json diagnoses_json(const std::vector<Diagnosis::CheckedDevice>& devices) {
  auto list = nlohmann::ordered_json::array();
  for (const Diagnosis::CheckedDevice& device : devices) {
    auto checks = nlohmann::ordered_json::array();
    for (const Diagnosis::Check& part : device.checks) {
      checks.push_back({{"name", part.name},
                        {"ok", part.passed()},
                        {"error", part.error},
                        {"limit", part.tolerance}});
    }
    list.push_back({{"name", device.name},
                    {"description", device.description},
                    {"ok", device.passed()},
                    {"problem", text_or_null(device.problem)},
                    {"checks", checks}});
  }
  return list;
}

int run_doctor(const Arguments& arguments) {
  const Diagnosis found = diagnose(*read_settings(arguments).precision);
  if (arguments.on("json")) {
    print_json({{"version", CAIRNN_VERSION},
                {"ok", found.passed()},
                {"cuda", plugin_json(found.cuda)},
                {"mpi", plugin_json(found.mpi)},
                {"devices", diagnoses_json(found.devices)}});
  } else {
    print_line("cairnn " CAIRNN_VERSION);
    print_plugin("CUDA", found.cuda);
    print_plugin("MPI", found.mpi);
    for (const Diagnosis::CheckedDevice& device : found.devices) print_diagnosis(device);
  }
  return found.passed() ? kExitDone : kExitFailed;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "show what is built in, and check each device",
          .details =
              "Runs a small case of the embedding, dropout, two pointwise operations, one layer of "
              "each cell (by the standard algorithm), the linear layer, the loss and Adam's update "
              "on every device, and compares the results with those of one CPU thread in fp32. "
              "Exits with 1 if a device fails; having no GPU is no failure.",
          .flags = {{"precision", "NAME", "of matrix products: fp32, tf32 or bf16", "fp32"},
                    json_flag()},
          .examples = {"cairnn doctor", "cairnn doctor --precision bf16 --json"},
          .run = run_doctor};
}

}  // namespace cairnn::cli
