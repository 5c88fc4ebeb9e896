#pragma once

#include <memory>

#include "base/simd.h"
#include "cairnn/core/device.h"
#include "threads/team.h"

namespace cairnn::cpu {

/// The routines and the team must outlive the result.
std::unique_ptr<Kernels> make_kernels(const Simd& simd, Team& team, Precision precision);

/// As make_cpu_device, but with the given routines.
std::unique_ptr<Device> make_device_with(const Simd& simd, const DeviceOptions& options);

}  // namespace cairnn::cpu
