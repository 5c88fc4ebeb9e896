#include <algorithm>
#include <cmath>
#include <numeric>

#include "cairnn/core/error.h"
#include "graph/mix.h"
#include "model/char_model.h"
#include "use/chooser.h"

namespace cairnn::lm {

std::vector<std::int32_t> default_start(const text::Vocabulary& vocabulary) {
  std::vector<std::int32_t> ids = vocabulary.encode(kDefaultStartText, "", text::Unknown::skip);
  if (!vocabulary.subword_model().empty() || ids.size() == kDefaultStartText.size()) return ids;
  return vocabulary.encode("\n", "", text::Unknown::skip);
}

void check_sampling(const SamplingOptions& options) {
  if (options.temperature >= 0 && options.top_k >= 0 && options.top_p > 0 && options.top_p <= 1)
    return;
  throw InputError("sampling needs a temperature and top_k of at least 0, and top_p in (0, 1]");
}

std::int32_t choose_id(std::span<const float> logits, const SamplingOptions& options,
                       double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("the model's output is not finite; use an earlier checkpoint");
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<std::int32_t>(likeliest - logits.begin());

  std::vector<std::int32_t> candidates(logits.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  if (options.top_k > 0 || options.top_p < 1) {
    const auto kept =
        options.top_k > 0 ? std::min(options.top_k, std::ssize(logits)) : std::ssize(logits);
    std::partial_sort(candidates.begin(), candidates.begin() + kept, candidates.end(),
                      [&](std::int32_t a, std::int32_t b) {
                        return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
                      });
    candidates.resize(kept);
  }
  std::vector<double> cumulative;
  double total = 0;
  for (const std::int32_t id : candidates) {
    total += std::exp((static_cast<double>(logits[id]) - *likeliest) / options.temperature);
    cumulative.push_back(total);
  }
  const auto last = std::ranges::lower_bound(cumulative, options.top_p * total);
  return candidates[std::upper_bound(cumulative.begin(), last, uniform * *last) -
                    cumulative.begin()];
}

bool draws_by_weights(const SamplingOptions& options) {
  constexpr double kColdest = 0.01;
  return options.temperature >= kColdest && options.top_k == 0 && options.top_p == 1;
}

std::int32_t choose_id(const Forecast& forecast, const SamplingOptions& options, double uniform) {
  if (draws_by_weights(options)) {
    // The weights are rounded, so they decide only a draw that is clear of its id's two edges.
    constexpr double kRounding = 1e-5;
    const double mark = uniform * forecast.total, margin = kRounding * forecast.total;
    double below = 0;
    for (std::size_t id = 0; id < forecast.weights.size() && below < mark - margin; ++id) {
      below += forecast.weights[id];
      if (below > mark + margin) return static_cast<std::int32_t>(id);
    }
  }
  return choose_id(forecast.logits, options, uniform);
}

struct Sampler::State {
  Predictor predictor;
  std::vector<float> logits;
  SamplingOptions options;
  std::uint64_t key;
  std::int32_t end_of_example;  // or -1
  std::uint64_t drawn = 0;
};

Sampler::Sampler(const Session& session, const SamplingOptions& options) {
  check_sampling(options);
  const CharModel& model = CharModel::of(session);
  state_ = std::make_unique<State>(
      State{Predictor(session, std::bind_front(&CharModel::logits, &model)),
            std::vector<float>(model.shape().vocab_size), options, mix(options.seed, 0),
            model.language().has_examples() ? model.language().end() : -1});
  if (model.language().has_examples()) feed({&state_->end_of_example, 1});
}

Sampler::~Sampler() = default;

void Sampler::feed(std::span<const std::int32_t> ids) {
  for (const std::int32_t& id : ids) {
    if (id == state_->end_of_example) state_->predictor.reset();
    state_->logits = state_->predictor.step({{1, 1}, std::span(&id, 1)}).values;
  }
}

std::int32_t Sampler::next() {
  const std::int32_t id =
      choose_id(state_->logits, state_->options, unit_interval(mix(state_->key, state_->drawn++)));
  feed({&id, 1});
  return id;
}

}  // namespace cairnn::lm
