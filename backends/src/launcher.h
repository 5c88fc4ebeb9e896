#pragma once

#include "cairnn/backends/launch.h"
#include "cairnn/backends/probes.h"

namespace cairnn {

inline bool speaks_for_the_job() { return is_job_leader(); }

}  // namespace cairnn
