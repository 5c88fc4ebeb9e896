#pragma once

#include "cli/train_start.h"
#include "logs/console.h"

namespace cairnn::cli {

/// Says what surprises people about a start: that --init_model takes a run's latest checkpoint,
/// that --max_steps counts from the first run's step 0, and that a resumed run starts only once.
void explain_start(const TrainStart& start, logs::Console& console);

}  // namespace cairnn::cli
