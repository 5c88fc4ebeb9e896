#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "cairnn/text/lines.h"
#include "cairnn/text/packed_codes.h"
#include "cairnn/text/text_reader.h"
#include "cairnn/text/vocabulary.h"

namespace cairnn::text {

struct CorpusOptions {
  TextFormat format;
  /// The ids to keep. It is read during load() only. Without one, the ids are in sorted order.
  const Vocabulary* vocabulary = nullptr;
  /// Whether characters that `vocabulary` lacks get new ids. If not, `unknown` applies.
  bool grow = true;
  Unknown unknown = Unknown::refuse;
  /// The rest of each part is not read.
  std::int64_t max_characters = std::numeric_limits<std::int64_t>::max();
  Examples examples = Examples::none;
  /// With Examples::lines: a blank line is an empty example, so that examples count as lines do.
  bool keep_empty_lines = false;
};

/// A stretch of a corpus.
struct Range {
  std::int64_t begin = 0;
  std::int64_t size = 0;

  std::int64_t end() const { return begin + size; }
};

using Files = std::vector<std::filesystem::path>;

/// A text as ids, in about the memory of its files. Threads may share it.
class Corpus {
 public:
  /// What one list of files gave.
  struct Part {
    Range text;
    Range examples;
  };

  /// Reads a file or pipe once; "-" is stdin. Throws InputError for bad input or an empty text.
  static Corpus load(const std::filesystem::path& path, const CorpusOptions& options = {});
  /// Likewise reads each list of files in turn. A list may be empty, but not its text. Unless
  /// newlines are kept, a file that is followed by another, or is an example, gains a last line
  /// feed if it lacks one.
  static Corpus load_parts(const std::vector<Files>& parts, const CorpusOptions& options);

  /// Turns the characters into subwords, in little more memory than they had. No subword spans an
  /// example's end or any of `cuts`, which are sorted positions and become the new ones.
  void encode(const Vocabulary& subwords, std::span<std::int64_t> cuts);

  std::int64_t size() const { return codes_.size(); }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Their text is in characters, also after encode().
  const std::vector<Part>& parts() const { return parts_; }
  /// 16 hex digits that depend on the decoded characters, and on where examples and parts end: not
  /// on ids, encodings or the names of files.
  const std::string& fingerprint() const { return fingerprint_; }
  /// How many characters Unknown::skip dropped.
  std::int64_t skipped() const { return skipped_; }
  /// How often encode() gave the id for what a tokenizer cannot spell.
  std::int64_t unknown_subwords() const { return unknown_subwords_; }

  /// Fills `ids` from `position` on, without allocating. Throws std::out_of_range past the end.
  void read(std::int64_t position, std::span<std::int32_t> ids) const;
  /// Its last id is the vocabulary's end_of_example().
  Range example(std::int64_t index) const;
  std::int64_t longest_example() const { return ends_.longest; }

 private:
  friend class CorpusLoader;

  /// Where each example ends, in two bytes, since a list's lines are often not much longer.
  struct Ends {
    static constexpr int kLowBits = 16;

    void push_back(std::int64_t position);
    std::int64_t operator[](std::int64_t index) const;

    std::deque<std::uint16_t> low_bits;
    /// For each value of the high bits, the first example that ends there or later.
    std::vector<std::int64_t> first_examples;
    std::int64_t last = 0;
    std::int64_t longest = 0;
  };

  // Codes are handed out as characters are met, since sorted ids are known only at the end.
  PackedCodes codes_;
  std::vector<std::int32_t> id_of_code_;
  Ends ends_;
  std::vector<Part> parts_;
  Vocabulary vocabulary_;
  std::string fingerprint_;
  std::int64_t skipped_ = 0;
  std::int64_t unknown_subwords_ = 0;
};

struct Splits {
  Range train;
  Range valid;
  Range test;
};

/// Contiguous parts of ⌊train_frac·size⌋ and ⌊valid_frac·size⌋ characters, then the rest.
Splits split_corpus(std::int64_t size, double train_frac, double valid_frac);

}  // namespace cairnn::text
