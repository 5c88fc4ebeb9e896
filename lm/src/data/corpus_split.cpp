#include "data/corpus_split.h"

#include <algorithm>
#include <numeric>

#include "cairnn/text/detokenizer.h"
#include "data/example_batches.h"

namespace cairnn::lm {

std::int64_t CorpusSplit::predictions() const {
  return has_examples() ? size_ : std::max<std::int64_t>(size_ - 1, 0);
}

Score CorpusSplit::score_of(double loss) const {
  if (has_examples()) return {loss, size_, characters_};
  std::int32_t first = 0;
  corpus_->read(begin_, {&first, 1});
  return {loss, size_ - 1, characters_ - text::characters_of(corpus_->vocabulary(), {&first, 1})};
}

std::vector<std::int64_t> CorpusSplit::order_in_files() const {
  if (chosen_.size == pool_.size) return {};
  std::vector<std::int64_t> order(chosen_.size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t index) { return dealing_[chosen_.begin + index]; });
  return order;
}

void CorpusSplit::read(std::int64_t position, std::span<std::int32_t> ids) const {
  corpus_->read(position, ids);
  if (renumbering_.empty()) return;
  for (std::int32_t& id : ids) id = renumbering_[id];
}

data::Ids CorpusSplit::ids() const {
  return {size_, [split = *this](std::int64_t position, std::span<std::int32_t> out) {
            split.read(split.begin_ + position, out);
          }};
}

std::int32_t CorpusSplit::end_of_example() const {
  const std::int32_t end = corpus_->vocabulary().end_of_example().value();
  return renumbering_.empty() ? end : renumbering_[end];
}

CorpusSplit CorpusSplit::renumbered(std::vector<std::int32_t> ids) const {
  CorpusSplit split = *this;
  split.renumbering_ = std::move(ids);
  return split;
}

std::unique_ptr<BatchSource> CorpusSplit::training_batches(std::int64_t steps, std::int64_t streams,
                                                           std::uint64_t seed) const {
  if (has_examples()) return std::make_unique<ExampleBatches>(*this, steps, streams, seed);
  return std::make_unique<data::TrainingBatches>(ids(), corpus_->vocabulary().size(), steps,
                                                 streams);
}

std::unique_ptr<BatchSource> CorpusSplit::scoring_batches(Pace pace) const {
  if (!has_examples()) {
    return std::make_unique<data::ScoringBatches>(
        ids(), pace == Pace::exact ? 1 : data::ScoringBatches::validation_streams(size_));
  }
  constexpr std::int64_t kMostStreams = 64;
  constexpr std::int64_t kRows = 1024;
  // With streams shorter than an example, most would wait for the one that has it.
  const std::int64_t streams =
      std::clamp<std::int64_t>(size_ / corpus_->longest_example(), 1, kMostStreams);
  return std::make_unique<ExampleBatches>(*this, std::min(kRows, size_) / streams, streams,
                                          std::nullopt);
}

}  // namespace cairnn::lm
