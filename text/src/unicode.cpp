#include "cairnn/text/unicode.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>

#include "cairnn/text/converter.h"
#include "cairnn/text/printable.h"

namespace cairnn::text {
namespace {

/// Unlike UTF-32 it is built into iconv, so it is faster, and reporting an error opens no file.
constexpr const char* kCodePoints = "WCHAR_T";
static_assert(sizeof(wchar_t) == sizeof(char32_t));

/// The C0 and C1 controls, the line and paragraph separators, and the bidirectional controls.
bool steers_display(char32_t c) {
  return c < 0x20 || (c >= 0x7F && c < 0xA0) || c == 0x061C || c == 0x200E || c == 0x200F ||
         (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x206F);
}

/// `escape` spells each character that steers the display.
std::string with_escapes(std::string_view text, std::string (*escape)(std::uint32_t)) {
  std::string result;
  while (!text.empty()) {
    // Most text is plain ASCII, and a long JSON list would spend its time in iconv.
    if (text[0] >= ' ' && text[0] <= '~') {
      result += text[0];
      text.remove_prefix(1);
      continue;
    }
    // A character at a time, so that a text of many invalid bytes takes linear time.
    std::size_t size = 1;
    while (size < std::min(text.size(), kLongestUtf8) && continues_character(text[size])) ++size;
    std::string_view piece = text.substr(0, size);
    for (const char32_t c : take_utf8(piece)) {
      result += steers_display(c) ? escape(c) : to_utf8({&c, 1});
    }
    const std::size_t taken = piece.data() - text.data();
    if (taken == 0) result += fmt::format("\\x{:02x}", static_cast<std::uint8_t>(text[0]));
    text.remove_prefix(std::max<std::size_t>(taken, 1));
  }
  return result;
}

}  // namespace

std::u32string take_utf8(std::string_view& utf8) {
  thread_local Converter converter("UTF-8", kCodePoints);
  const std::string_view whole = utf8;
  std::u32string text = converter.take<char32_t>(utf8);
  // glibc still reads the longer sequences that UTF-8 once had.
  const auto beyond = std::ranges::find_if(text, [](char32_t c) { return c > kLastCodePoint; });
  if (beyond != text.end()) {
    text.erase(beyond, text.end());
    utf8 = whole.substr(to_utf8(text).size());
  }
  return text;
}

std::string to_utf8(std::u32string_view text) {
  thread_local Converter converter(kCodePoints, "UTF-8");
  std::string utf8 = converter.take<char>(text);
  if (!text.empty()) throw Error(fmt::format("U+{:X} is no character", std::uint32_t{text[0]}));
  return utf8;
}

std::int64_t count_characters(std::string_view utf8) {
  return std::ssize(utf8) - std::ranges::count_if(utf8, continues_character);
}

std::string printable(std::string_view text) {
  return with_escapes(text, [](std::uint32_t c) -> std::string {
    if (c == '\n') return "\\n";
    if (c == '\r') return "\\r";
    if (c == '\t') return "\\t";
    return c <= 0xFF ? fmt::format("\\x{:02x}", c) : fmt::format("\\u{:04x}", c);
  });
}

std::string printable_json(std::string_view json) {
  // A line feed in JSON is never inside a string.
  return with_escapes(
      json, [](std::uint32_t c) { return c == '\n' ? "\n" : fmt::format("\\u{:04x}", c); });
}

std::string some_names(std::vector<std::string> names) {
  constexpr std::size_t kShown = 8;
  if (names.size() > kShown) {
    names[kShown - 1] = fmt::format("and {} more", names.size() - kShown + 1);
    names.resize(kShown);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe_character(char32_t code_point) {
  return fmt::format("'{}' (U+{:04X})", printable(to_utf8({&code_point, 1})),
                     std::uint32_t{code_point});
}

}  // namespace cairnn::text
