#pragma once

#include <memory>

#include "base/simd.h"
#include "cairnn/core/device.h"

namespace cairnn::cpu {

/// As make_cpu_device, but with the given routines.
std::unique_ptr<Device> make_device_with(const Simd& simd, const DeviceOptions& options);

}  // namespace cairnn::cpu
