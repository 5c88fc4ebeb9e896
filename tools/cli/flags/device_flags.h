#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/ckpt/error.h"
#include "cairnn/core/device.h"
#include "cli/flags/flags.h"
#include "cli/output.h"

namespace cairnn::cli {

/// What --device, --threads and --precision ask for.
struct DeviceChoice {
  std::string name = "auto";
  DeviceOptions options;
};

constexpr int kMaxThreads = 1024;
constexpr char kDeviceHelp[] = "auto, cpu, cuda or cuda:N";
constexpr char kThreadsHelp[] = "CPU threads; 0 takes all allowed cores";
constexpr char kPrecisionHelp[] = "of matrix products: fp32, tf32 or bf16; weights stay fp32";

/// `flags`, followed by --device, --threads and --precision.
std::vector<Flag> with_device_flags(std::vector<Flag> flags,
                                    const std::string& default_device = "auto");

DeviceChoice device_choice(const Arguments& arguments);

/// These throw InputError with a message that begins with `subject`.
std::string parse_device_name(std::string_view subject, std::string_view text);
std::string parse_precision_name(std::string_view subject, std::string_view text);
Precision parse_precision(std::string_view subject, std::string_view text);

/// Opens the device. For "auto", the first replica says on stderr what was chosen.
std::unique_ptr<Device> open_chosen_device(const DeviceChoice& choice, Control* control = nullptr);

/// Runs `work`, and says the warnings that it adds to the device's.
void pass_on_warnings(const Device& device, const std::function<void()>& work,
                      const ckpt::Warn& say = warn);

}  // namespace cairnn::cli
