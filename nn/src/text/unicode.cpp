#include "text/unicode.h"

#include <fmt/core.h>

#include <bit>
#include <cstdint>

namespace cairnn::text {

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xFF80U >> trailing) | (code_point >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    text += static_cast<char>(0x80U | ((code_point >> (6 * i)) & 0x3FU));
  }
}

std::optional<char32_t> take_utf8(std::string_view& utf8) {
  if (utf8.empty()) return std::nullopt;
  const auto lead = static_cast<std::uint8_t>(utf8[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) {
    utf8.remove_prefix(1);
    return lead;
  }
  if (length == 1 || length > 4 || length > utf8.size()) return std::nullopt;
  char32_t code_point = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<std::uint8_t>(utf8[i]);
    if ((byte & 0xC0U) != 0x80U) return std::nullopt;
    code_point = (code_point << 6U) | (byte & 0x3FU);
  }
  constexpr char32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  if (code_point < kLeastOfLength[length] || code_point > kLastCodePoint ||
      is_surrogate(code_point)) {
    return std::nullopt;
  }
  utf8.remove_prefix(length);
  return code_point;
}

std::string printable(std::string_view text, LineBreaks line_breaks) {
  std::string result;
  while (!text.empty()) {
    const std::optional<char32_t> c = take_utf8(text);
    if (!c) {
      result += fmt::format("\\x{:02x}", static_cast<std::uint8_t>(text[0]));
      text.remove_prefix(1);
    } else if (*c == '\n') {
      result += line_breaks == LineBreaks::keep ? "\n" : "\\n";
    } else if (*c == '\t') {
      result += line_breaks == LineBreaks::keep ? "\t" : "\\t";
    } else if (*c == '\r') {
      result += "\\r";
    } else if (*c < 0x20 || (*c >= 0x7F && *c < 0xA0)) {
      result += fmt::format("\\x{:02x}", static_cast<std::uint32_t>(*c));
    } else {
      append_utf8(result, *c);
    }
  }
  return result;
}

std::string describe_character(char32_t code_point) {
  std::string character;
  append_utf8(character, code_point);
  return fmt::format("'{}' (U+{:04X})", printable(character),
                     static_cast<std::uint32_t>(code_point));
}

}  // namespace cairnn::text
