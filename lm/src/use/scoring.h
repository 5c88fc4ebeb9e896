#pragma once

#include <functional>
#include <optional>

#include "cairnn/lm/score.h"
#include "data/text_batches.h"

namespace cairnn::lm {

/// Scores the n - 1 predictions of `ids` in `streams` stretches, and passes on the warnings that
/// this adds to the device's. Returns nothing only if `interrupted` says so.
std::optional<Score> score_ids(const Session& session, data::Ids ids, std::int64_t streams,
                               const ckpt::Warn& warn, const std::function<bool()>& interrupted);

}  // namespace cairnn::lm
