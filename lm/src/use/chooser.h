#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cairnn/lm/sample.h"

namespace cairnn::lm {

/// Draws an id from the softmax of `logits`, given `uniform` in [0, 1). Throws Error if they are
/// not finite.
class Chooser {
 public:
  explicit Chooser(const SamplingOptions& options) : options_(options) {}
  std::int32_t choose(std::span<const float> logits, double uniform);

 private:
  SamplingOptions options_;
  std::vector<std::int32_t> candidates_;
  std::vector<double> cumulative_;
};

}  // namespace cairnn::lm
