#include "cuda/simulated.h"
#include "device/device_suite.h"

namespace cairnn::testing {
namespace {

DeviceCase simulated_case(const char* name, const sim::Settings& settings) {
  return {name, [settings](Precision precision) {
            return open_simulated(settings, {.precision = precision});
          }};
}

}  // namespace

std::vector<DeviceCase> devices_under_test() {
  return {simulated_case("lazy", {}),
          simulated_case("compute_first_reversed", {.schedule = "compute", .reverse = true}),
          simulated_case("copy_first", {.schedule = "copy"})};
}

}  // namespace cairnn::testing
