#pragma once

#include <span>

#include "cairnn/backends/launch.h"

namespace cairnn {

/// Runs this program as replicas, again after each loss of one, and returns the last exit code.
/// Throws ReplicaError for a death or a silence that it does not retry.
int supervise_with_restarts(const LaunchOptions& options, std::span<const char* const> argv);

}  // namespace cairnn
