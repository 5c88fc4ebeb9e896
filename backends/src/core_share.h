#pragma once

#include <sched.h>

#include <algorithm>
#include <array>
#include <span>

namespace cairnn {

/// Where a replica may run.
struct Placement {
  std::array<char, 256> host{};
  cpu_set_t cores{};  ///< its affinity
  int allowed = 1;    ///< fewer than `cores` holds when a cgroup's quota is the limit
};

/// The threads that replica `rank` should start, so that no core of a host is used twice.
inline int core_share(std::span<const Placement> replicas, int rank) {
  const Placement& mine = replicas[rank];
  // A launcher may have bound the replicas to cores or sockets, and then only those whose cores
  // overlap compete. A quota is one for all on the host.
  const bool under_quota = mine.allowed < CPU_COUNT(&mine.cores);
  const auto competes = [&](const Placement& other) {
    cpu_set_t common;
    CPU_AND(&common, &mine.cores, &other.cores);
    return other.host == mine.host && (under_quota || CPU_COUNT(&common) > 0);
  };
  const auto competitors = static_cast<int>(std::ranges::count_if(replicas, competes));
  // Every step waits for the slowest replica, so a remainder would speed up none.
  return std::max(1, mine.allowed / std::max(1, competitors));
}

}  // namespace cairnn
