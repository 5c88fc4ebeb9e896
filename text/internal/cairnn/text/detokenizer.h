#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "cairnn/text/vocabulary.h"

namespace cairnn::text {

/// The bytes that an id stands for. A subword's may be just a part of a character.
std::string spelling(const Vocabulary& vocabulary, std::int32_t id);

/// How many characters the ids spell, or bytes for Unit::byte.
std::int64_t characters_of(const Vocabulary& vocabulary, std::span<const std::int32_t> ids);

/// Joins spellings into text as they come. Subwords give valid UTF-8, with U+FFFD for stray bytes.
class Detokenizer {
 public:
  /// `before` is the text so far. The vocabulary must outlive it.
  explicit Detokenizer(const Vocabulary& vocabulary, std::string_view before = {});

  /// Adds only whole characters to `text`.
  void append(std::string_view spelled, std::string& text);
  /// Ends a character that is still incomplete.
  void finish(std::string& text);

 private:
  const class Subwords* subwords_;
  bool at_line_start_;
  std::string incomplete_;
};

}  // namespace cairnn::text
