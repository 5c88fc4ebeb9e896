#pragma once

#include "cairnn/nn/trainer.h"

namespace cairnn::train {

/// Returns `options`, or throws InputError that names the first one out of range.
const TrainerOptions& checked(const TrainerOptions& options);

/// Release 0.1 had no metric options, and logged every run as a character model's. Its programs
/// still get those records: these options apply to a model that names and reports no metric.
MetricOptions released_metric_options();

}  // namespace cairnn::train
