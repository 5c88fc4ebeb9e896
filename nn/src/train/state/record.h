#pragma once

// record.json, in each checkpoint, says for people where the run was, and holds what a resumed run
// needs beside its state. Other programs' checkpoints have no record, or one of their own.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "cairnn/nn/metrics.h"
#include "train/state/progress.h"
#include "train/step/replica_group.h"

namespace cairnn::train {

inline constexpr const char* kRecordFile = "record.json";

/// The trainer's keys, after those in `record`. `unlogged` are the training metrics since the last
/// point of the curves. `tunings` are the results of Device::tuning, by rank.
std::string record_text(nlohmann::ordered_json record, Progress& progress, const Metrics& unlogged,
                        const std::vector<std::string>& tunings);

Metrics saved_unlogged_metrics(const ckpt::Reader& checkpoint);

/// A GPU chooses its algorithms by timing them, and each rounds in its own way. So this gives the
/// device the saved choices of its rank, or those of rank 0 if the checkpoint has no such rank. All
/// replicas call it together, before any plan is made. `checkpoint` is rank 0's, or null.
void keep_tuning(Device& device, const ReplicaGroup& replicas, const ckpt::Reader* checkpoint);

}  // namespace cairnn::train
