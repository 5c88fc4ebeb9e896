#include "foreign/pickle/python_literal.h"

#include <charconv>
#include <cstdint>
#include <locale>

#include "files/bytes.h"

namespace cairnn::ckpt {
namespace {

constexpr const char* kBadEscape = "a string in its pickle has a malformed escape";

/// Removes `count` hexadecimal digits from the start of `text`.
std::uint32_t take_hex(std::string_view& text, std::size_t count) {
  std::uint32_t value = 0;
  require(
      text.size() >= count &&
          std::from_chars(text.data(), text.data() + count, value, 16).ptr == text.data() + count,
      kBadEscape);
  text.remove_prefix(count);
  return value;
}

char take_char(std::string_view& text) {
  require(!text.empty(), kBadEscape);
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

}  // namespace

std::string decode_string_repr(std::string_view repr) {
  require(repr.size() >= 2 && repr.front() == repr.back() && (repr[0] == '\'' || repr[0] == '"'),
          "a string in its pickle is not in quotes");
  std::string bytes;
  for (std::string_view rest = repr.substr(1, repr.size() - 2); !rest.empty();) {
    const char next = take_char(rest);
    if (next != '\\') {
      bytes += next;
    } else if (const char letter = take_char(rest); letter == 'x') {
      bytes += static_cast<char>(take_hex(rest, 2));
    } else {
      const std::size_t which = std::string_view("nrt\\'\"").find(letter);
      require(which != std::string_view::npos, kBadEscape);
      bytes += "\n\r\t\\'\""[which];
    }
  }
  return bytes;
}

std::string decode_raw_unicode_escape(std::string_view escaped) {
  std::string utf8;
  while (!escaped.empty()) {
    const auto next = static_cast<unsigned char>(take_char(escaped));
    if (next == '\\' && (escaped.starts_with('u') || escaped.starts_with('U'))) {
      const std::size_t digits = take_char(escaped) == 'u' ? 4 : 8;
      utf8 += utf8_of(take_hex(escaped, digits));
    } else {
      utf8 += utf8_of(next);
    }
  }
  return utf8;
}

std::string decode_latin1(std::string_view utf8) {
  std::string bytes;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const auto lead = static_cast<unsigned char>(utf8[i]);
    const bool two_bytes = lead >= 0x80 && i + 1 < utf8.size();
    bytes += static_cast<char>(two_bytes ? lead << 6 | (utf8[++i] & 0x3F) : lead);
  }
  return bytes;
}

std::string utf8_of(char32_t character) {
  using Codec = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  static const Codec& codec = std::use_facet<Codec>(std::locale::classic());
  std::mbstate_t state{};
  const char32_t* unread = nullptr;
  char8_t encoded[4];
  char8_t* end = nullptr;
  require(codec.out(state, &character, &character + 1, unread, std::begin(encoded),
                    std::end(encoded), end) == Codec::ok,
          "a string in it has a character that Unicode lacks");
  return {encoded, end};
}

}  // namespace cairnn::ckpt
