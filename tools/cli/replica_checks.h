#pragma once

#include "cli/train_settings.h"

namespace cairnn::cli {

/// Throws InputError for what the replicas of --replicas would surely refuse once all had started.
/// It takes no lock and changes nothing. With `has_run`, the command has a run folder and a corpus.
void check_before_launch(const TrainSettings& asked, bool has_run);

}  // namespace cairnn::cli
