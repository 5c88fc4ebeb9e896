// Trains a tokenizer that loses nothing: it normalises no character, keeps all white space, and
// spells what it has not seen as bytes.

#include <fmt/core.h>
#include <sentencepiece_trainer.h>

#include <algorithm>

#include "cairnn/core/phrase.h"
#include "cairnn/text/subwords.h"
#include "cairnn/text/unicode.h"

namespace cairnn::text {
namespace {

/// Which characters get pieces: the commonest, as far as they leave room for longer pieces.
std::vector<bool> choose_alphabet(std::u32string_view sample, std::int64_t pieces) {
  // Lines are encoded one by one, and SentencePiece has uses of its own for the others.
  constexpr std::u32string_view kReserved(U"\n\0\t\u2581\u2585", 5);
  constexpr std::int64_t kFixedPieces = 258;
  std::vector<std::int32_t> counts(kLastCodePoint + 1);
  for (const char32_t symbol : sample) ++counts[symbol];
  for (const char32_t symbol : kReserved) counts[symbol] = 0;
  std::u32string symbols;
  for (char32_t symbol = 0; symbol <= kLastCodePoint; ++symbol) {
    if (counts[symbol] > 0) symbols += symbol;
  }
  // The space comes first, since as bytes it would be the three of its mark.
  std::ranges::stable_sort(symbols, std::greater(), [&](char32_t symbol) {
    return std::pair(symbol == U' ', counts[symbol]);
  });
  symbols.resize(std::min(std::ssize(symbols), (pieces - kFixedPieces) * 3 / 4));
  std::vector<bool> alphabet(counts.size());
  for (const char32_t symbol : symbols) alphabet[symbol] = true;
  return alphabet;
}

/// The sample's runs of characters from the alphabet, none longer than SentencePiece takes.
class Sentences final : public sentencepiece::SentenceIterator {
 public:
  Sentences(std::u32string_view sample, std::vector<bool> alphabet)
      : rest_(sample), alphabet_(std::move(alphabet)) {}

  bool done() const override { return sentence_.empty(); }
  const std::string& value() const override { return sentence_; }
  sentencepiece::util::Status status() const override { return {}; }
  void Next() override {
    constexpr std::size_t kLongest = 1000;
    const auto is_known = [&](char32_t symbol) { return alphabet_[symbol]; };
    rest_.remove_prefix(std::ranges::find_if(rest_, is_known) - rest_.begin());
    const std::u32string_view most = rest_.substr(0, kLongest);
    const std::size_t size = std::ranges::find_if_not(most, is_known) - most.begin();
    sentence_ = to_utf8(most.substr(0, size));
    rest_.remove_prefix(size);
  }

 private:
  std::u32string_view rest_;
  std::vector<bool> alphabet_;
  // Any text may have a space, so that always gets a piece.
  std::string sentence_ = "  ";
};

}  // namespace

Vocabulary train_subwords(std::u32string_view sample, const SubwordRecipe& recipe) {
  Sentences sentences(sample, choose_alphabet(sample, recipe.pieces));
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(
      {{"model_type", recipe.algorithm},
       {"vocab_size", std::to_string(recipe.pieces)},
       {"hard_vocab_limit", "false"},
       {"character_coverage", "1"},
       {"byte_fallback", "true"},
       {"normalization_rule_name", "identity"},
       {"add_dummy_prefix", "false"},
       {"remove_extra_whitespaces", "false"},
       {"allow_whitespace_only_pieces", "true"},
       {"bos_id", "-1"},
       {"eos_id", "1"},
       // A unigram model's sums, and so its pieces, depend on the number of threads.
       {"num_threads", "4"},
       {"minloglevel", "2"}},
      &sentences, &model);
  if (!status.ok()) {
    throw InputError(phrase("SentencePiece cannot train `tokenizer` {}:{} on this text: {}",
                            recipe.algorithm, recipe.pieces, status.message()));
  }
  return Vocabulary::of_subwords(std::move(model), "the trained tokenizer");
}

}  // namespace cairnn::text
