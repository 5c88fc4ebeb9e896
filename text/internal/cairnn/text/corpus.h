#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <vector>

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
  /// The rest of the file is not read.
  std::int64_t max_characters = std::numeric_limits<std::int64_t>::max();
};

/// A text as ids, in about the memory of its file. It never changes, so threads may share it.
class Corpus {
 public:
  /// Reads a file or pipe once; "-" is stdin. Throws InputError for bad input or an empty text.
  static Corpus load(const std::filesystem::path& path, const CorpusOptions& options = {});

  std::int64_t size() const { return codes_.size(); }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// 16 hex digits that depend on the decoded characters only: not on their ids or encoding.
  const std::string& fingerprint() const { return fingerprint_; }
  /// How many characters Unknown::skip dropped.
  std::int64_t skipped() const { return skipped_; }

  /// Fills `ids` from `position` on, without allocating. Throws std::out_of_range past the end.
  void read(std::int64_t position, std::span<std::int32_t> ids) const;

 private:
  // Codes are handed out as characters are met, since sorted ids are known only at the end.
  PackedCodes codes_;
  std::vector<std::int32_t> id_of_code_;
  Vocabulary vocabulary_;
  std::string fingerprint_;
  std::int64_t skipped_ = 0;
};

/// A stretch of a corpus.
struct Range {
  std::int64_t begin = 0;
  std::int64_t size = 0;
};

struct Splits {
  Range train;
  Range valid;
  Range test;
};

/// Contiguous parts of ⌊train_frac·size⌋ and ⌊valid_frac·size⌋ characters, then the rest.
Splits split_corpus(std::int64_t size, double train_frac, double valid_frac);

}  // namespace cairnn::text
