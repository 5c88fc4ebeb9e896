#pragma once

#include <sched.h>

#include <array>
#include <span>

#include "cairnn/core/replicas.h"

namespace cairnn {

/// Where a replica may run.
struct Placement {
  std::array<char, 256> host{};
  cpu_set_t cores{};  ///< its affinity
  int allowed = 1;    ///< fewer than `cores` holds when a cgroup's quota is the limit
};

/// The threads that replica `rank` should start, so that no core of a host is used twice.
int core_share(std::span<const Placement> replicas, int rank);

/// The same for this process, which may use `allowed` cores. All replicas call it together.
int core_share(Control& control, int allowed);

}  // namespace cairnn
