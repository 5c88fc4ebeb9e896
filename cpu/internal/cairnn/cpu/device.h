#pragma once

#include <memory>

#include "cairnn/core/device.h"

namespace cairnn {

/// The host's processor, with kernels for the best instruction set that it has. Its results
/// depend on that set and on the thread count alone. Throws InputError for Precision::tf32.
std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options);

/// The cores that the calling thread's affinity and the process's cgroups allow; at least 1.
int allowed_cores();

}  // namespace cairnn
