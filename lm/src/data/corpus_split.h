#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cairnn/lm/score.h"
#include "cairnn/text/corpus.h"
#include "data/permutation.h"
#include "data/text_batches.h"

namespace cairnn::lm {

/// How a plain text is scored. Examples are always scored exactly, and in many streams.
enum class Pace {
  exact,  ///< as one stream
  fast    ///< in stretches, each with a lead-in
};

/// What a run trains, validates or tests on: a stretch of a corpus, or some of its examples.
class CorpusSplit {
 public:
  bool has_examples() const { return pool_.size > 0; }
  /// In ids.
  std::int64_t size() const { return size_; }
  std::int64_t characters() const { return characters_; }
  std::int64_t predictions() const;
  /// With a mean loss over all its predictions.
  Score score_of(double loss) const;

  std::int64_t example_count() const { return chosen_.size; }
  /// Its place in the corpus.
  text::Range example(std::int64_t index) const {
    return corpus_->example(pool_.begin + dealing_[chosen_.begin + index]);
  }
  /// The indexes of its examples as the files have them; empty if that is their order already.
  std::vector<std::int64_t> order_in_files() const;
  /// A plain text's place in the corpus.
  text::Range stretch() const { return {begin_, size_}; }
  /// From a position in the corpus.
  void read(std::int64_t position, std::span<std::int32_t> ids) const;
  /// A plain text's ids.
  data::Ids ids() const;
  std::int32_t end_of_example() const;
  /// For a model that has `ids[k]` in place of the corpus's id k.
  CorpusSplit renumbered(std::vector<std::int32_t> ids) const;

  /// These need a prediction.
  std::unique_ptr<BatchSource> training_batches(std::int64_t steps, std::int64_t streams,
                                                std::uint64_t seed) const;
  std::unique_ptr<BatchSource> scoring_batches(Pace pace) const;

 private:
  friend class SplitCorpus;

  std::shared_ptr<const text::Corpus> corpus_;
  std::int64_t begin_ = 0;
  std::int64_t size_ = 0;
  std::int64_t characters_ = 0;
  // It has the examples that `dealing_` puts at the places `chosen_` of the pool.
  text::Range pool_;
  Permutation dealing_;
  text::Range chosen_;
  std::vector<std::int32_t> renumbering_;
};

}  // namespace cairnn::lm
