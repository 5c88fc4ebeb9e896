#include "cairnn/core/error.h"
#include "cairnn/nn/text.h"
#include "data/text_batches.h"

namespace cairnn {

struct TextData::State {
  text::Corpus corpus;
  text::Splits splits;

  static data::Ids ids(const std::shared_ptr<const State>& state, text::Range range) {
    return {range.size, [state, range](std::int64_t position, std::span<std::int32_t> out) {
              state->corpus.read(range.begin + position, out);
            }};
  }
};

TextData::TextData(const std::filesystem::path& path, const TextOptions& options) {
  if (!(options.train_frac > 0 && options.valid_frac >= 0 &&
        options.train_frac + options.valid_frac <= 1 + 1e-9)) {
    throw InputError("train_frac must be above 0, valid_frac at least 0, and their sum at most 1");
  }
  text::Corpus corpus = text::Corpus::load(
      path,
      {.format = {.encoding = options.encoding}, .vocabulary = options.vocabulary, .grow = false});
  const text::Splits splits =
      text::split_corpus(corpus.size(), options.train_frac, options.valid_frac);
  state_ = std::make_shared<const State>(State{std::move(corpus), splits});
}

const text::Vocabulary& TextData::vocabulary() const { return state_->corpus.vocabulary(); }
std::int64_t TextData::vocab_size() const { return vocabulary().size(); }

std::unique_ptr<BatchSource> TextData::training_batches(std::int64_t steps,
                                                        std::int64_t streams) const {
  return std::make_unique<data::TrainingBatches>(State::ids(state_, state_->splits.train),
                                                 vocab_size(), steps, streams);
}

std::unique_ptr<BatchSource> TextData::validation_batches() const {
  const text::Range valid = state_->splits.valid;
  if (valid.size < 2) return nullptr;
  return std::make_unique<data::ScoringBatches>(
      State::ids(state_, valid), data::ScoringBatches::validation_streams(valid.size));
}

}  // namespace cairnn
