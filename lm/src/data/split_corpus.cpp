#include "data/split_corpus.h"

#include <algorithm>

#include "cairnn/core/phrase.h"
#include "cairnn/text/subwords.h"
#include "cairnn/text/unicode.h"

namespace cairnn::lm {

Fractions Fractions::of(const Settings& settings) {
  if (settings.test_file->empty()) return {*settings.train_frac, *settings.valid_frac};
  return *settings.valid_frac > 0 ? Fractions{*settings.train_frac, 1} : Fractions();
}

SplitCorpus::SplitCorpus(text::Corpus corpus, const Fractions& fractions)
    : corpus_(std::make_shared<text::Corpus>(std::move(corpus))) {
  const std::vector<text::Corpus::Part>& parts = corpus_->parts();
  const text::Corpus::Part& data = parts.front();
  const bool has_examples = data.examples.size > 0;
  const std::int64_t count = has_examples ? data.examples.size : data.text.size;
  const text::Splits by_fraction = text::split_corpus(count, fractions.train, fractions.valid);
  const std::array shares{by_fraction.train, by_fraction.valid, by_fraction.test};
  const auto has_own_files = [&](std::size_t k) {
    return k > 0 && k < parts.size() && parts[k].text.size > 0;
  };
  for (std::size_t k = 0; k < splits_.size(); ++k) {
    CorpusSplit& split = splits_[k];
    split.corpus_ = corpus_;
    const text::Corpus::Part& part = has_own_files(k) ? parts[k] : data;
    if (has_examples) {
      split.pool_ = part.examples;
      split.chosen_ = has_own_files(k) ? text::Range{0, part.examples.size} : shares[k];
      if (split.chosen_.size < split.pool_.size) split.dealing_ = Permutation(count, 0);
    } else {
      const text::Range stretch = has_own_files(k) ? part.text : shares[k];
      split.begin_ = stretch.begin;
      split.size_ = stretch.size;
    }
  }
  if (has_examples) measure_examples();
  for (CorpusSplit& split : splits_) split.characters_ = split.size_;
}

void SplitCorpus::measure_examples() {
  // The training split is the largest, and has all that the others lack.
  splits_[0].size_ = corpus_->size();
  for (CorpusSplit& split : std::span(splits_).subspan(1)) {
    split.size_ = 0;
    for (std::int64_t k = 0; k < split.example_count(); ++k) split.size_ += split.example(k).size;
    splits_[0].size_ -= split.size_;
  }
}

std::u32string SplitCorpus::tokenizer_sample(std::int64_t pieces) const {
  // Training takes many times the sample's UTF-8 in memory, and more pieces need more text.
  constexpr double kBytesAPiece = 500;
  const double most_bytes = std::clamp(kBytesAPiece * static_cast<double>(pieces), 4e6, 16e6);
  const double share = std::min(most_bytes / static_cast<double>(train().size()), 1.0);
  std::u32string sample = take_share(share);
  const auto bytes = static_cast<double>(text::to_utf8(sample).size());
  return bytes < 1.1 * most_bytes ? sample : take_share(share * most_bytes / bytes);
}

std::u32string SplitCorpus::take_share(double share) const {
  constexpr std::int64_t kWindow = 4096;
  std::u32string sample;
  std::vector<std::int32_t> ids;
  std::int64_t seen = 0;
  const auto take_from = [&](text::Range range) {
    for (std::int64_t at = range.begin; at < range.end(); at += kWindow) {
      const std::int64_t size = std::min(kWindow, range.end() - at);
      seen += size;
      if (static_cast<double>(sample.size()) >= share * static_cast<double>(seen)) continue;
      ids.resize(size);
      corpus_->read(at, ids);
      for (const std::int32_t id : ids) sample += vocabulary().symbols()[id];
    }
  };
  if (!train().has_examples()) take_from(train().stretch());
  for (std::int64_t k = 0; k < train().example_count(); ++k) take_from(train().example(k));
  std::ranges::replace(sample, text::kEndOfExample, U'\n');
  return sample;
}

void SplitCorpus::encode(const Language& language, const ckpt::Warn& warn) {
  const text::Subwords& subwords = *text::Subwords::of(language.vocabulary);
  if (language.examples == text::Examples::files && subwords.end() == subwords.line_break()) {
    throw InputError(spelled(
        "`examples` files needs a tokenizer with one piece for a line break and another for </s>; "
        "use bpe:N or unigram:N, or train yours with byte_fallback"));
  }
  std::vector<std::int64_t> cuts;
  for (const CorpusSplit& split : splits_) {
    if (!split.has_examples()) cuts.insert(cuts.end(), {split.begin_, split.stretch().end()});
  }
  std::ranges::sort(cuts);
  const std::vector<std::int64_t> old_cuts = cuts;
  corpus_->encode(language.vocabulary, cuts);
  if (train().has_examples()) measure_examples();
  for (CorpusSplit& split : splits_) {
    if (split.has_examples()) continue;
    const auto moved = [&](std::int64_t at) {
      return cuts[std::ranges::find(old_cuts, at) - old_cuts.begin()];
    };
    split.size_ = moved(split.stretch().end()) - moved(split.begin_);
    split.begin_ = moved(split.begin_);
  }
  const std::int64_t unknown = corpus_->unknown_subwords();
  if (subwords.is_lossless() && unknown == 0) return;
  warn(fmt::format(
      "the tokenizer is not lossless{}. What it changes is not learnt or scored, so bits a "
      "character may look lower than they are",
      unknown > 0 ? fmt::format(", and cannot spell the text in {} places", unknown) : ""));
}

}  // namespace cairnn::lm
