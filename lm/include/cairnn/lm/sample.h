#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "cairnn/nn/session.h"
#include "cairnn/text/vocabulary.h"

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

/// Generates one stream of ids, from zero state.
class Sampler {
 public:
  /// The session is a TrainedModel's, or the one that an observer of train_model is shown.
  explicit Sampler(const Session& session, const SamplingOptions& options = {});
  ~Sampler();

  /// Reads a start text.
  void feed(std::span<const std::int32_t> ids);
  /// With nothing read yet, all ids are equally likely.
  std::int32_t next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cairnn::lm
