#pragma once

#include <sys/types.h>

#include <span>
#include <string>
#include <thread>

namespace cairnn {

/// Set in the replicas that Mpirun starts, to the signals that they are to ignore.
inline constexpr const char* kSelfLaunched = "CAIRNN_SELF_LAUNCHED";

/// Open MPI's mpirun, of version 4 or 5, running this program on this host. It inherits the
/// caller's signal mask, and dies with the calling thread. The caller must wait for it.
struct Mpirun {
  pid_t id;
  std::jthread relay;  ///< of its messages
};

/// The MPI plug-in must be loaded. The replicas get `ignored` as kSelfLaunched's value.
Mpirun start_mpirun(int count, std::span<const char* const> argv, const std::string& ignored);

}  // namespace cairnn
