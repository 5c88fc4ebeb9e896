#pragma once

#include <memory>

#include "cairnn/core/collective.h"
#include "cairnn/core/replicas.h"
#include "world.h"

namespace cairnn::mpi {

/// `world` must outlive the result.
std::unique_ptr<Collective> make_host_collective(World& world);

}  // namespace cairnn::mpi
