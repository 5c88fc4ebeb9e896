#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "cairnn/nn/trainer.h"

namespace cairnn::train {

/// What the learning rate is multiplied by for the step that follows `steps_done` steps and
/// `epochs_done` of `epochs`. A plateau scales the optimizer's own rate instead.
inline double schedule_factor(const OptimizerOptions& options, std::int64_t steps_done,
                              double epochs_done, std::int64_t epochs) {
  double factor = 1;
  if (options.schedule == Schedule::epoch) {
    factor = std::pow(options.decay_rate, std::floor(epochs_done));
  } else if (options.schedule == Schedule::cosine) {
    factor = (1 + std::cos(std::numbers::pi * epochs_done / static_cast<double>(epochs))) / 2;
  }
  if (steps_done < options.warmup_steps) {
    factor *= static_cast<double>(steps_done + 1) / static_cast<double>(options.warmup_steps);
  }
  return factor;
}

}  // namespace cairnn::train
