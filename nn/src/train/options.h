#pragma once

#include "cairnn/nn/trainer.h"

namespace cairnn::train {

/// Returns `options`, or throws InputError that names the first one out of range.
const TrainerOptions& checked(const TrainerOptions& options);

}  // namespace cairnn::train
