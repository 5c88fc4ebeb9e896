#pragma once

#include <sys/types.h>

#include <span>
#include <thread>

#include "processes.h"

namespace cairnn {

/// Open MPI's mpirun, of version 4 or 5, running this program on this host. It inherits the
/// caller's signal mask, and dies with the calling thread. The caller must wait for it.
struct Mpirun {
  pid_t id;
  std::jthread relay;  ///< of its messages
};

/// The MPI plug-in must be loaded. The replicas inherit `child`'s variables and output.
Mpirun start_mpirun(int count, std::span<const char* const> argv, ChildOptions child);

}  // namespace cairnn
