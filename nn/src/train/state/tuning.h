#pragma once

// A GPU chooses its algorithms by timing them, and each rounds in its own way. So a checkpoint
// records what every replica chose, and a run that resumes from it chooses the same.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "train/step/replica_group.h"

namespace cairnn::train {

/// Adds the results of Device::tuning, by rank, to a checkpoint's record.json.
void record_tunings(const std::vector<std::string>& tunings, nlohmann::ordered_json& record);

/// Gives the device the choices of its rank, or those of rank 0 if the checkpoint has no such rank.
/// All replicas call it together, before any plan is made. `checkpoint` is rank 0's, or null.
void keep_tuning(Device& device, const ReplicaGroup& replicas, const ckpt::Reader* checkpoint);

}  // namespace cairnn::train
