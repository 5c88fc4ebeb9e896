#pragma once

#include <optional>
#include <string>

#include "cairnn/core/device.h"

namespace cairnn {

/// The number of processes that a launcher (Open MPI's, a PMI or PMIx one, srun) started together
/// with this one, read from the environment; 0 if the launcher leaves that for MPI to say. Nothing
/// if no launcher started it: a plain command in an sbatch script or an salloc shell is on its own.
std::optional<int> launched_process_count();

/// The number of visible GPUs. When it is 0, whatever the cause, `reason` says why.
int count_gpus(std::string& reason);

/// Runs the checks of diagnose() on `device`, which was opened with `precision`. Throws
/// DeviceError, naming the first that fails.
void require_agreement_with_cpu(Device& device, Precision precision);

}  // namespace cairnn
