#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "cairnn/core/device.h"

namespace cairnn {

/// The host's processor, with kernels for the best instruction set that it has. Its results
/// depend on that set and on the thread count alone. Throws InputError for Precision::tf32.
std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options);

/// The tightest CPU quota, in cores, of this process's cgroups (v1 or v2) and their ancestors.
/// /proc and the cgroup mounts are looked up under `root`.
std::optional<double> cgroup_quota(const std::filesystem::path& root);

/// The cores that the calling thread's affinity and the process's cgroups allow; at least 1.
int allowed_cores();

}  // namespace cairnn
