#pragma once

#include <memory>
#include <string_view>

#include "cairnn/core/device.h"
#include "cairnn/core/replicas.h"

namespace cairnn {

/// Joins the other replicas if a launcher (mpirun, srun) started this process as one of several.
/// Otherwise it returns a group of one, and no MPI library is loaded. Call it once.
std::unique_ptr<Control> join_replicas(double deadline_seconds = 300);

/// Opens "cpu", "cuda", "cuda:N" or "auto". A named device never falls back: it throws, with the
/// cause. Replicas call it together with their `control`: they agree on what "auto" means, take a
/// GPU each, and share out the cores of a host.
std::unique_ptr<Device> open_device(std::string_view name = "auto",
                                    const DeviceOptions& options = {}, Control* control = nullptr);

/// Both of the above: all that a program needs to train alone or under a launcher.
inline Runtime start_runtime(std::string_view device = "auto", const DeviceOptions& options = {}) {
  Runtime runtime{.control = join_replicas()};
  runtime.device = open_device(device, options, runtime.control.get());
  return runtime;
}

}  // namespace cairnn
