#pragma once

#include "cairnn/core/replicas.h"

namespace cairnn::testing {

/// The replicas of replica_worker, while its GoogleTest cases run.
inline Control* control = nullptr;

}  // namespace cairnn::testing
