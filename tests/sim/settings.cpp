#include "sim/settings.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace cairnn::sim {
namespace {

std::string variable(const std::string& name, const std::string& fallback) {
  const char* value = std::getenv(("CAIRNN_SIM_" + name).c_str());
  return value == nullptr || *value == '\0' ? fallback : value;
}

template <class Number>
void read_number(const std::string& name, Number& number) {
  number = static_cast<Number>(std::stoll(variable(name, std::to_string(number))));
}

/// The index of the variable's value; the first is the default.
template <std::size_t kCount>
std::size_t choice(const std::string& name, const std::array<const char*, kCount>& values) {
  const std::string value = variable(name, values[0]);
  const auto found = std::find(values.begin(), values.end(), value);
  if (found == values.end()) violation("CAIRNN_SIM_" + name + " cannot be " + value);
  return found - values.begin();
}

Settings read_environment() {
  Settings read;
  const std::array schedules = {"lazy", "eager", "compute", "copy", "exchange"};
  read.schedule = schedules[choice("SCHEDULE", schedules)];
  read.reverse = choice("REVERSE", std::array{"0", "1"}) == 1;
  read.fault = static_cast<Fault>(
      choice("FAULT",
             std::array{"none", "no_driver", "old_driver", "no_gpu", "no_capture", "no_persistent",
                        "no_persistent_capture", "wrong_persistent", "slow_persistent",
                        "unsteady_persistent", "slow_cudnn", "slow_resident", "no_resident",
                        "stopped_clock", "wrong_bf16", "wrong_products", "stuck_abort"}));
  read_number("HOLD_MS", read.hold_ms);
  read_number("GPUS", read.gpus);
  read_number("CAPABILITY", read.capability);
  read_number("MEMORY_MIB", read.memory_mib);
  read.trace = variable("TRACE", "");
  return read;
}

}  // namespace

Settings& settings() {
  static Settings current = read_environment();
  return current;
}

// It allocates nothing, so that a signal handler can call it.
void violation(std::string_view what) {
  for (const std::string_view part : {std::string_view("simulator: "), what, {"\n"}}) {
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  constexpr int kInternalError = 70;
  std::_Exit(kInternalError);
}

}  // namespace cairnn::sim
