#pragma once

#include <functional>
#include <optional>

#include "cairnn/lm/score.h"
#include "data/corpus_split.h"

namespace cairnn::lm {

/// The warnings that a device gains from now on.
class NewWarnings {
 public:
  explicit NewWarnings(const Device& device) : device_(device), known_(device.warnings().size()) {}
  void pass_on(const ckpt::Warn& warn) const;

 private:
  const Device& device_;
  std::size_t known_;
};

/// The split must have a prediction. Returns nothing only if `interrupted` says so.
std::optional<Score> score_split(const Session& session, const CorpusSplit& split, Pace pace,
                                 const ckpt::Warn& warn, const std::function<bool()>& interrupted);

}  // namespace cairnn::lm
