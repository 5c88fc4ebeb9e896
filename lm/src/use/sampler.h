#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cairnn/text/vocabulary.h"
#include "model/load_model.h"

namespace cairnn::lm {

inline constexpr std::string_view kDefaultStartText = "The meaning of life is ";

/// kDefaultStartText if the vocabulary has all of it; else a line feed if it has that; else
/// nothing.
std::vector<std::int32_t> default_start(const text::Vocabulary& vocabulary);

struct SamplingOptions {
  double temperature = 1;  ///< 0 always takes the likeliest
  std::int64_t top_k = 0;  ///< only the k likeliest; 0 is all
  double top_p = 1;        ///< only the fewest likeliest whose probabilities reach p
  std::uint64_t seed = 0;
};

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

/// Generates one stream from zero state.
class Sampler {
 public:
  Sampler(const BoundModel& bound, const SamplingOptions& options);

  /// Reads a start text.
  void feed(std::span<const std::int32_t> ids);
  /// With nothing read yet, all ids are equally likely.
  std::int32_t next();

 private:
  Recorder recorder_;
  Var id_;
  Var logits_;
  std::vector<float> host_logits_;
  Chooser chooser_;
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

}  // namespace cairnn::lm
