#pragma once

#include "cairnn/core/replicas.h"

namespace cairnn::testing {

/// The replicas of replica_worker, while its GoogleTest cases run.
inline Control* control = nullptr;

/// Trains for an epoch while rank 1 gets wrong sums.
int train_with_drift(const char* corpus, const char* run_folder);
/// Trains with metrics until an observer of rank 1 alone asks for a stop, and prints what it heard.
int train_with_metrics(const char* run_folder);
int compare_sequences_with_one_replica();

}  // namespace cairnn::testing
