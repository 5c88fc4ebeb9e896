#pragma once

#include <string>

#include "cairnn/ckpt/restore.h"
#include "train/state/progress.h"
#include "train/step/learner.h"

// How a checkpoint of any replica count reaches the replicas that there are now.
namespace cairnn::train {

/// On rank 0: restores the shared state, and returns the bytes of all streams' carried state, laid
/// out as for one replica. Streams that the checkpoint lacks are zero, and each replica that this
/// leaves missing gets a warning.
std::string restore_on_root(const ckpt::Reader& checkpoint, ckpt::RestoreMode mode,
                            Learner& learner, Progress& progress, const ckpt::Warn& warn);

/// On all replicas: gives them rank 0's state, and each its streams of rank 0's `carried`, which
/// is empty for a fresh start.
void share_from_root(Learner& learner, Progress& progress, std::string carried);

/// On all replicas: throws Error if their weights differ.
void require_equal_weights(Learner& learner, std::int64_t step);

}  // namespace cairnn::train
