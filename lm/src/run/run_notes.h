#pragma once

#include "data/split_corpus.h"
#include "run/start.h"

// What rank 0 tells people before the first step.
namespace cairnn::lm {

void describe_run(const RunStart& start, const SplitCorpus& corpus, const train::Learner& learner,
                  logs::Console& console);
/// For `debug`.
void show_debug(const Settings& settings, const SplitCorpus& corpus, logs::Console& console);

}  // namespace cairnn::lm
