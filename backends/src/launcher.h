#pragma once

#include "cairnn/backends/launch.h"
#include "cairnn/backends/probes.h"

namespace cairnn {

/// Set in the replicas that launch_replicas starts, to the signals that they are to ignore.
inline constexpr const char* kSelfLaunched = "CAIRNN_SELF_LAUNCHED";

inline bool speaks_for_the_job() { return is_job_leader(); }

}  // namespace cairnn
