#pragma once

#include <cstdint>
#include <span>

#include "cairnn/lm/sample.h"

namespace cairnn::lm {

/// Draws an id from the softmax of `logits`, given `uniform` in [0, 1). Throws Error if they are
/// not finite.
std::int32_t choose_id(std::span<const float> logits, const SamplingOptions& options,
                       double uniform);

}  // namespace cairnn::lm
