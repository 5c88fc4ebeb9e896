#include "use/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cairnn/core/error.h"
#include "graph/mix.h"

namespace cairnn::lm {

std::vector<std::int32_t> default_start(const text::Vocabulary& vocabulary) {
  std::vector<std::int32_t> ids = vocabulary.encode(kDefaultStartText, "", text::Unknown::skip);
  if (ids.size() == kDefaultStartText.size()) return ids;
  return vocabulary.encode("\n", "", text::Unknown::skip);
}

std::int32_t Chooser::choose(std::span<const float> logits, double uniform) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("the model's output is not finite; use an earlier checkpoint");
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (options_.temperature == 0) return static_cast<std::int32_t>(likeliest - logits.begin());

  candidates_.resize(logits.size());
  std::iota(candidates_.begin(), candidates_.end(), 0);
  if (options_.top_k > 0 || options_.top_p < 1) {
    const auto kept =
        options_.top_k > 0 ? std::min(options_.top_k, std::ssize(logits)) : std::ssize(logits);
    std::partial_sort(candidates_.begin(), candidates_.begin() + kept, candidates_.end(),
                      [&](std::int32_t a, std::int32_t b) {
                        return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
                      });
    candidates_.resize(kept);
  }
  cumulative_.clear();
  double total = 0;
  for (const std::int32_t id : candidates_) {
    total += std::exp((static_cast<double>(logits[id]) - *likeliest) / options_.temperature);
    cumulative_.push_back(total);
  }
  const auto last = std::ranges::lower_bound(cumulative_, options_.top_p * total);
  return candidates_[std::upper_bound(cumulative_.begin(), last, uniform * *last) -
                     cumulative_.begin()];
}

Sampler::Sampler(const BoundModel& bound, const SamplingOptions& options)
    : recorder_(bound.device, bound.layout, bound.weights, {}),
      id_(recorder_.input({1, 1}, DType::i32)),
      host_logits_(bound.model.shape().vocab_size),
      chooser_(options),
      seed_(mix(options.seed, 0)) {
  Tape tape = recorder_.tape();
  logits_ = bound.model.logits(tape, id_);
}

void Sampler::feed(std::span<const std::int32_t> ids) {
  if (ids.empty()) return;
  Stream& stream = recorder_.device().compute_stream();
  for (const std::int32_t id : ids) {
    stream.upload(recorder_.value(id_).data, &id, sizeof id);
    recorder_.run();
  }
  const Tensor& logits = recorder_.value(logits_);
  stream.download(host_logits_.data(), logits.data, logits.bytes());
  stream.synchronize();
}

std::int32_t Sampler::next() {
  const std::int32_t id = chooser_.choose(host_logits_, unit_interval(mix(seed_, drawn_++)));
  feed({&id, 1});
  return id;
}

}  // namespace cairnn::lm
