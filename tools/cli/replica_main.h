#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/train_settings.h"
#include "train/step/replica_group.h"

namespace cairnn::cli {

/// Runs `job` in each replica that `settings` or a launcher ask for, and returns its exit code.
/// `command` names the command whose `arguments` these are. The runtime has no device yet. An error
/// that all replicas share is reported by rank 0 alone.
int run_as_replicas(const std::vector<std::string>& command, const Arguments& arguments,
                    const TrainSettings& settings,
                    const std::function<int(Runtime&, const train::ReplicaGroup&)>& job);

}  // namespace cairnn::cli
