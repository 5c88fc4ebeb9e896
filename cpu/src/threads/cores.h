#pragma once

#include <filesystem>
#include <optional>

namespace cairnn::cpu {

/// The tightest CPU quota, in cores, of this process's cgroups (v1 or v2) and their ancestors.
/// /proc and the cgroup mounts are looked up under `root`.
std::optional<double> cgroup_quota(const std::filesystem::path& root);

}  // namespace cairnn::cpu
