#pragma once

#include <optional>

namespace cairnn {

/// The number of processes that a launcher (Open MPI's, a PMI or PMIx one, srun) started together
/// with this one, read from the environment; 0 if the launcher leaves that for MPI to say. Nothing
/// if no launcher started it: a plain command in an sbatch script or an salloc shell is on its own.
std::optional<int> launched_process_count();

/// Set in the replicas that launch_replicas starts, to the signals that they are to ignore.
inline constexpr const char* kSelfLaunched = "CAIRNN_SELF_LAUNCHED";

/// True in one process of a job, the one that says what all would say before they have joined: the
/// command that was typed, or else the launcher's first.
bool speaks_for_the_job();

}  // namespace cairnn
