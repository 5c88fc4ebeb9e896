#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cairnn::text {

constexpr char32_t kLastCodePoint = 0x10FFFF;

constexpr bool is_surrogate(char32_t c) { return c >= 0xD800 && c <= 0xDFFF; }

void append_utf8(std::string& text, char32_t code_point);

/// Removes the first code point of `utf8` and returns it. If `utf8` does not begin with a whole,
/// well-formed sequence, it stays as it is and nothing is returned.
std::optional<char32_t> take_utf8(std::string_view& utf8);

enum class LineBreaks { escape, keep };

/// Text that is safe to show on a terminal: control characters become escapes such as \n and \x1b,
/// and so do bytes that are not UTF-8. LineBreaks::keep spares line feeds and tabs.
std::string printable(std::string_view text, LineBreaks line_breaks = LineBreaks::escape);

/// For messages: 'é' (U+00E9).
std::string describe_character(char32_t code_point);

}  // namespace cairnn::text
