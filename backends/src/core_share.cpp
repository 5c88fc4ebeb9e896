#include "core_share.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace cairnn {

int core_share(std::span<const Placement> replicas, int rank) {
  const Placement& mine = replicas[rank];
  // A launcher may have bound the replicas to cores or sockets, and then only those whose cores
  // overlap compete. A quota is one for all on the host.
  const bool under_quota = mine.allowed < CPU_COUNT(&mine.cores);
  const auto competes = [&](const Placement& other) {
    cpu_set_t common;
    CPU_AND(&common, &mine.cores, &other.cores);
    return other.host == mine.host && (under_quota || CPU_COUNT(&common) > 0);
  };
  const auto competitors =
      static_cast<int>(std::count_if(replicas.begin(), replicas.end(), competes));
  // Every step waits for the slowest replica, so a remainder would speed up none.
  return std::max(1, mine.allowed / std::max(1, competitors));
}

int core_share(Control& control, int allowed) {
  Placement mine{.allowed = allowed};
  gethostname(mine.host.data(), mine.host.size() - 1);
  if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0) {
    std::memset(&mine.cores, 0xff, sizeof mine.cores);
  }
  std::vector<Placement> replicas;
  for (const auto& bytes : control.all_gather({reinterpret_cast<char*>(&mine), sizeof mine})) {
    std::memcpy(&replicas.emplace_back(), bytes.data(), std::min(bytes.size(), sizeof mine));
  }
  return core_share(replicas, control.rank());
}

}  // namespace cairnn
