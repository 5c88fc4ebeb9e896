#pragma once

#include <functional>
#include <optional>

#include "data/text_batches.h"
#include "model/load_model.h"
#include "session/batch_runner.h"

namespace cairnn::lm {

/// Scores the n - 1 predictions of `ids` in `streams` stretches. Returns nothing only if
/// `interrupted` says so. Throws InputError for fewer than 2 ids.
inline std::optional<train::Score> score(const BoundModel& bound, Ids ids,
                                         const std::function<bool()>& interrupted = {},
                                         std::int64_t streams = 1) {
  ScoringBatches batches(std::move(ids), streams);
  train::Evaluator evaluator(bound.device, bound.model, bound.layout, bound.weights, batches,
                             {0, streams});
  while (evaluator.advance(1) > 0) {
    if (interrupted && interrupted()) return std::nullopt;
  }
  return evaluator.score();
}

}  // namespace cairnn::lm
