#include "cli/flags/device_flags.h"

#include <fmt/core.h>

#include "cairnn/backends/backends.h"
#include "cairnn/core/error.h"
#include "cli/flags/values.h"

namespace cairnn::cli {

std::vector<Flag> with_device_flags(std::vector<Flag> flags, const std::string& default_device) {
  flags.push_back({"device", "NAME", kDeviceHelp, default_device, "Device"});
  flags.push_back({"threads", "N", kThreadsHelp, "0", "Device"});
  flags.push_back({"precision", "NAME", kPrecisionHelp, "fp32", "Device"});
  return flags;
}

DeviceChoice device_choice(const Arguments& arguments) {
  DeviceChoice choice;
  choice.name = parse_device_name("--device", arguments.required("device"));
  choice.options.threads = static_cast<int>(arguments.integer("threads", 0, kMaxThreads));
  choice.options.precision = parse_precision("--precision", arguments.required("precision"));
  return choice;
}

std::string parse_device_name(std::string_view subject, std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  constexpr int kLastGpu = 1023;
  if (text.starts_with(kNumbered)) {
    return fmt::format("cuda:{}", parse_integer(fmt::format("the GPU number in {}", subject),
                                                text.substr(kNumbered.size()), 0, kLastGpu));
  }
  if (text == "auto" || text == "cpu" || text == "cuda") return std::string(text);
  throw InputError(fmt::format("{} must be auto, cpu, cuda or cuda:N, not \"{}\"", subject, text));
}

std::string parse_precision_name(std::string_view subject, std::string_view text) {
  return parse_choice(subject, text, {"fp32", "tf32", "bf16"});
}

Precision parse_precision(std::string_view subject, std::string_view text) {
  const std::string name = parse_precision_name(subject, text);
  if (name == "fp32") return Precision::fp32;
  return name == "tf32" ? Precision::tf32 : Precision::bf16;
}

std::unique_ptr<Device> open_chosen_device(const DeviceChoice& choice, Control* control) {
  std::unique_ptr<Device> device = open_device(choice.name, choice.options, control);
  if (choice.name == "auto" && (control == nullptr || control->rank() == 0)) {
    note(fmt::format("--device auto chose {} ({})", device->name(), device->description()));
  }
  return device;
}

void pass_on_warnings(const Device& device, const std::function<void()>& work,
                      const ckpt::Warn& say) {
  const std::size_t known = device.warnings().size();
  work();
  const std::vector<std::string> warnings = device.warnings();
  for (std::size_t i = known; i < warnings.size(); ++i) say(warnings[i]);
}

}  // namespace cairnn::cli
