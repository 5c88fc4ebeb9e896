#pragma once

#include <functional>
#include <optional>

#include "cairnn/ckpt/manager.h"
#include "cairnn/text/corpus.h"
#include "model/model_source.h"
#include "session/batch_runner.h"

// A run's best model may come from elsewhere, with a shape and ids of its own.
namespace cairnn::lm {

/// Throws InputError if `saved` does not know every character of `vocabulary`.
void require_vocabulary_covered(const SavedModel& saved, const text::Vocabulary& vocabulary);

/// Scores part of a corpus, whose ids need not be the model's, in `streams` stretches.
std::optional<train::Score> score_saved(Device& device, const SavedModel& saved,
                                        const text::Corpus& corpus, text::Range range,
                                        std::int64_t streams,
                                        const std::function<bool()>& interrupted = {});

/// Enters `saved` in the run's best list, as a checkpoint of ours that needs nothing outside it.
void adopt_as_best(ckpt::Manager& manager, SavedModel& saved, double perplexity);

}  // namespace cairnn::lm
