#pragma once

#include <memory>

#include "cairnn/core/device.h"
#include "simd/simd.h"

namespace cairnn::cpu {

/// As make_cpu_device, but with the given routines.
std::unique_ptr<Device> make_device_with(const Simd& simd, const DeviceOptions& options);

}  // namespace cairnn::cpu
