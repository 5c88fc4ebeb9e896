#pragma once

#include <cstdint>
#include <span>

#include "cairnn/lm/sample.h"
#include "use/prefix_walk.h"

namespace cairnn::lm {

/// Throws InputError for an option that is out of range.
void check_sampling(const SamplingOptions& options);

/// Draws an id from the softmax of `logits`, given `uniform` in [0, 1). Throws Error if they are
/// not finite.
std::int32_t choose_id(std::span<const float> logits, const SamplingOptions& options,
                       double uniform);

/// Whether the next function uses a forecast's weights, which must then be at that temperature.
bool draws_by_weights(const SamplingOptions& options);
/// The same id as its logits give, but sooner.
std::int32_t choose_id(const Forecast& forecast, const SamplingOptions& options, double uniform);

}  // namespace cairnn::lm
