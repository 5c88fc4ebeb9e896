#pragma once

#include "train/step/late_reader.h"
#include "train/step/learner.h"

namespace cairnn::train {

/// A loss too large to have a perplexity counts as not finite: such a run never comes back either.
bool is_sound(const Score& score);

/// Whether the step was applied, and its loss was sound.
bool is_sound(const StepReport& report);

/// Tries the learner's weights on one short stream, for when no later step or validation will.
bool has_sound_weights(Learner& learner, const Model& model);

}  // namespace cairnn::train
