#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "cairnn/core/device.h"

namespace cairnn {

/// The number of processes that a launcher (Open MPI's, a PMI or PMIx one, srun) started together
/// with this one, read from the environment; 0 if the launcher leaves that for MPI to say. Nothing
/// if no launcher started it: a plain command in an sbatch script or an salloc shell is on its own.
std::optional<int> launched_process_count();

/// One start of the replicas by run_replicas.
struct Attempt {
  std::string command_id;  ///< random, and the same in all attempts of a command
  std::int64_t restarts = 0;
  std::chrono::milliseconds elapsed{0};  ///< from the first attempt's start to this one's
};

/// Nothing unless this process is a replica of a command that has `max_restarts`.
std::optional<Attempt> current_attempt();

/// The number of visible GPUs. When it is 0, whatever the cause, `reason` says why.
int count_gpus(std::string& reason);

/// Runs the checks of diagnose() on `device`, which was opened with `precision`. Throws
/// DeviceError, naming the first that fails.
void require_agreement_with_cpu(Device& device, Precision precision);

}  // namespace cairnn
