#pragma once

// SentencePiece, as a language model needs it. SentencePiece works on single lines, so a text is
// encoded a line at a time, with one id for each line break.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cairnn/text/vocabulary.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace cairnn::text {

/// A SentencePiece model. It never changes, so threads may share it.
class Subwords {
 public:
  static constexpr std::int64_t kMostPieces = 1'000'000;
  /// SentencePiece writes a space as this character.
  static constexpr std::string_view kSpaceMark = "\u2581";

  /// Throws InputError, naming `origin`.
  Subwords(std::string model, std::string_view origin);
  ~Subwords();
  /// Null for a vocabulary of characters.
  static const Subwords* of(const Vocabulary& vocabulary) { return vocabulary.subwords_.get(); }

  std::string_view model() const { return model_; }
  std::int32_t size() const { return static_cast<std::int32_t>(spellings_.size()); }
  /// As SentencePiece names it, such as "▁the" or "<0x0A>".
  std::string name(std::int32_t id) const;
  /// The bytes that it stands for; none for a control symbol.
  std::string_view spelling(std::int32_t id) const { return spellings_[id]; }
  bool is_byte(std::int32_t id) const;

  /// A model that lacks either a line break or an end of sentence uses the other for both.
  std::int32_t line_break() const { return line_break_; }
  std::int32_t end() const { return end_; }
  std::int32_t unknown() const;
  /// Whether it puts a space before each line, which decoding takes away.
  bool adds_space() const { return adds_space_; }
  /// Whether a trial text with odd spacing and rare characters comes back as it was.
  bool is_lossless() const { return is_lossless_; }

 private:
  friend class SubwordEncoder;
  std::vector<std::int32_t> encode(std::string_view line) const;
  bool keeps_words_apart() const;

  std::string model_;
  std::unique_ptr<sentencepiece::SentencePieceProcessor> processor_;
  std::vector<std::string> spellings_;
  std::int32_t line_break_ = -1;
  std::int32_t end_ = -1;
  bool adds_space_ = false;
  bool is_lossless_ = false;
  bool encodes_by_word_ = false;
  std::vector<std::int32_t> mark_bytes_;  // the ids of kSpaceMark's bytes, if it can use them
};

/// Encodes text, many times faster than SentencePiece alone since it remembers words. One thread
/// uses it, and the model must outlive it.
class SubwordEncoder {
 public:
  explicit SubwordEncoder(const Subwords& model) : model_(model) {}

  /// Appends the ids of valid UTF-8.
  void encode(std::string_view text, std::vector<std::int32_t>& ids);
  /// Where a text that goes on is best divided: after its last line, or else before its last word.
  static std::size_t best_cut(std::string_view text);

 private:
  void encode_unit(std::string_view unit, std::vector<std::int32_t>& ids);

  const Subwords& model_;
  std::unordered_map<std::string, std::vector<std::int32_t>> known_;
  std::string key_;
};

/// Reads a SentencePiece model's file. Throws InputError.
Vocabulary load_subwords(const std::filesystem::path& path);

/// How to train a tokenizer, as in "bpe:1000".
struct SubwordRecipe {
  /// The 256 bytes, the unknown piece, the end of an example, and a few more.
  static constexpr std::int64_t kFewestPieces = 260;

  std::string algorithm;  ///< "bpe" or "unigram"
  std::int64_t pieces = 0;
};

/// A lossless tokenizer, which has fewer pieces if the sample does not give that many. It depends
/// on its arguments alone. Throws InputError if the sample has nothing to learn from.
Vocabulary train_subwords(std::u32string_view sample, const SubwordRecipe& recipe);

}  // namespace cairnn::text
