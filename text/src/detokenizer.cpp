#include "cairnn/text/detokenizer.h"

#include <algorithm>
#include <bit>

#include "cairnn/text/subwords.h"
#include "cairnn/text/unicode.h"

namespace cairnn::text {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

/// Whether more bytes could make a character of these.
bool may_go_on(std::string_view bytes) {
  // The first byte's leading ones give the character's length.
  const std::size_t length = std::countl_one(static_cast<std::uint8_t>(bytes[0]));
  return bytes.size() < length && length <= kLongestUtf8 &&
         std::ranges::all_of(bytes.substr(1), continues_character);
}

}  // namespace

std::string spelling(const Vocabulary& vocabulary, std::int32_t id) {
  if (const Subwords* subwords = Subwords::of(vocabulary))
    return std::string(subwords->spelling(id));
  const char32_t symbol = vocabulary.symbols()[id];
  if (symbol == kEndOfExample) return "\n";
  if (symbol < 0x80 || vocabulary.unit() == Unit::byte) return {static_cast<char>(symbol)};
  return to_utf8({&symbol, 1});
}

std::int64_t characters_of(const Vocabulary& vocabulary, std::span<const std::int32_t> ids) {
  return Subwords::of(vocabulary) != nullptr ? count_characters(vocabulary.decode(ids))
                                             : std::ssize(ids);
}

Detokenizer::Detokenizer(const Vocabulary& vocabulary, std::string_view before)
    : subwords_(Subwords::of(vocabulary)),
      at_line_start_(before.empty() || before.ends_with('\n')) {}

void Detokenizer::append(std::string_view spelled, std::string& text) {
  if (subwords_ == nullptr || spelled.empty()) {
    text += spelled;
    return;
  }
  if (at_line_start_ && subwords_->adds_space() && spelled[0] == ' ') spelled.remove_prefix(1);
  at_line_start_ = spelled.ends_with('\n');
  incomplete_ += spelled;
  std::string_view rest = incomplete_;
  for (;; rest.remove_prefix(1)) {
    const std::string_view from = rest;
    take_utf8(rest);
    text += from.substr(0, from.size() - rest.size());
    if (rest.empty() || may_go_on(rest)) break;
    text += kReplacement;
  }
  incomplete_.erase(0, incomplete_.size() - rest.size());
}

void Detokenizer::finish(std::string& text) {
  if (!incomplete_.empty()) text += kReplacement;
  incomplete_.clear();
}

}  // namespace cairnn::text
