#pragma once

#include "cli/train_start.h"
#include "logs/console.h"

namespace cairnn::cli {

/// Says what surprises people about --init_model: that it takes a run's latest checkpoint, and that
/// --max_steps counts from that checkpoint's step.
void explain_init_model(const TrainStart& start, logs::Console& console);

}  // namespace cairnn::cli
