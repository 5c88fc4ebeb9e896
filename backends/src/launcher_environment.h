#pragma once

// The variables by which a launcher tells its processes what they are.

#include <string>
#include <utility>
#include <vector>

#include "cairnn/backends/probes.h"

namespace cairnn {

using EnvironmentVariables = std::vector<std::pair<const char*, std::string>>;

/// Set in the replicas that we start ourselves, to the signals that they are to ignore.
inline constexpr const char* kSelfLaunched = "CAIRNN_SELF_LAUNCHED";

/// As under "srun --mpi=none" or "--mpi=pmi2".
bool is_slurm_task_without_pmix();

/// What current_attempt() reads.
EnvironmentVariables::value_type attempt_variable(const Attempt& attempt);

}  // namespace cairnn
