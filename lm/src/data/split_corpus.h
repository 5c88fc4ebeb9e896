#pragma once

#include <array>
#include <memory>
#include <string>

#include "data/corpus_split.h"
#include "model/char_model.h"

namespace cairnn::lm {

struct Fractions {
  double train = 1;
  double valid = 0;

  /// With `test_file`, the last split that has a share takes what rounding leaves over.
  static Fractions of(const Settings& settings);
};

/// A corpus with its three splits. They are chosen among characters or examples, so they hold the
/// same text whatever the tokenizer.
class SplitCorpus {
 public:
  /// The fractions divide the first part. A second or third part that has text is the validation or
  /// the test split. Examples are dealt at random, since lists are often sorted; and in the same
  /// way for every seed, so that runs compare.
  SplitCorpus(text::Corpus corpus, const Fractions& fractions);

  const text::Corpus& corpus() const { return *corpus_; }
  const text::Vocabulary& vocabulary() const { return corpus_->vocabulary(); }
  const CorpusSplit& train() const { return splits_[0]; }
  const CorpusSplit& valid() const { return splits_[1]; }
  const CorpusSplit& test() const { return splits_[2]; }

  /// Before encode(): a bounded amount of the training split, taken evenly from all over it.
  std::u32string tokenizer_sample(std::int64_t pieces) const;
  /// Turns the characters into the language's subwords, and warns of what those lose.
  void encode(const Language& language, const ckpt::Warn& warn);

 private:
  void measure_examples();
  std::u32string take_share(double share) const;

  std::shared_ptr<text::Corpus> corpus_;
  std::array<CorpusSplit, 3> splits_;
};

}  // namespace cairnn::lm
