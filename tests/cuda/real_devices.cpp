#include <iostream>

#include "cairnn/backends/probes.h"
#include "cairnn/core/error.h"
#include "device/device_suite.h"
#include "plugin_loader.h"

namespace cairnn::testing {
namespace {

TEST(RealGpu, ThePluginLoadsWithNvidiasLibrariesAndFindsAGpuOrSaysWhyNot) {
  std::string reason;
  // Unlike cuda_plugin(), this does not first ask for a driver.
  if (load_plugin<CudaPlugin>("cuda").count_devices(reason) == 0) {
    ASSERT_NE(reason, "");
    GTEST_SKIP() << "the device tests do not run on a real GPU here: " << reason;
  }
  EXPECT_EQ(cuda_plugin().open(0, {})->name(), "cuda:0");
}

std::unique_ptr<Device> open_real_gpu(Precision precision) {
  std::string reason;
  try {
    if (count_gpus(reason) > 0) return cuda_plugin().open(0, {.precision = precision});
  } catch (const InputError& unsupported) {
    reason = unsupported.what();
  }
  std::cout << reason << '\n';
  return nullptr;
}

}  // namespace

std::vector<DeviceCase> devices_under_test() { return {{"gpu", open_real_gpu}}; }

}  // namespace cairnn::testing
