#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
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

struct Prompt {
  std::string text;
  /// A sample depends on the seed, its prompt and this, and on no other sample.
  std::uint64_t number = 0;
};

struct GenerationOptions {
  SamplingOptions sampling;
  /// The most characters to add. By default 100, or 10,000 for a model of examples.
  std::optional<std::int64_t> length;
  /// A sample ends before the first of these that it generates.
  std::vector<std::string> stop;
};

/// Each prompt with its continuation, made in batches. A model of examples reads a prompt as the
/// start of one, and stops at its end. `after_batch` is shown as much of the first sample as is
/// settled, and may throw to abandon them all. The session is as for Sampler.
std::vector<std::string> generate(const Session& session, std::span<const Prompt> prompts,
                                  const GenerationOptions& options = {},
                                  const std::function<void(std::string_view)>& after_batch = {});

/// Generates one stream of ids, from zero state. A model of examples gives one after another.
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
