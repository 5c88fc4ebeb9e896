#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

#include "cairnn/cpu/device.h"

namespace cairnn {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// No limit is "max" in version 2, which fails to parse, and -1 in version 1.
std::optional<double> quota_in(const fs::path& folder, bool version2) {
  double quota = 0;
  double period = 0;
  if (version2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

/// Lines are "id:controllers:path", with no controllers in version 2.
fs::path own_cgroup(const fs::path& root, bool version2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    if (version2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return "/";
}

int cores_in_affinity() {
  std::array<cpu_set_t, 16> sets{};  // one set holds only 1,024 processors
  if (sched_getaffinity(0, sizeof(sets), sets.data()) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  return CPU_COUNT_S(sizeof(sets), sets.data());
}

}  // namespace

std::optional<double> cgroup_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "id parent device mounted-cgroup mount-point options... - type source options"
    std::istringstream fields(line);
    std::string skipped, mounted, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> mounted >> mount_point;
    while (skipped != "-" && fields >> skipped) continue;
    fields >> type >> skipped >> options;
    const bool version2 = type == "cgroup2";
    if (!version2 && !(type == "cgroup" && lists_cpu(options))) continue;

    fs::path folder = root / fs::path(mount_point).relative_path();
    const fs::path below = "." / own_cgroup(root, version2).lexically_relative(mounted);
    for (const fs::path& name : below) {
      if (name == "..") break;
      folder /= name;
      const std::optional<double> quota = quota_in(folder, version2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int allowed_cores() {
  const double cores = cores_in_affinity();
  const double quota = std::ceil(cgroup_quota("/").value_or(cores));
  return std::max(1, static_cast<int>(std::min(cores, quota)));
}

}  // namespace cairnn
