#pragma once

#include <string>
#include <string_view>

// Any thread may call these.

namespace cairnn::text {

constexpr char32_t kLastCodePoint = 0x10FFFF;

/// Decodes the front of `utf8`. What remains begins with an invalid or incomplete sequence.
std::u32string take_utf8(std::string_view& utf8);

std::string to_utf8(std::u32string_view text);

/// One line that is safe to show on a terminal or in a log. Line breaks, other control characters,
/// those that reorder text, and bytes that are not UTF-8 become escapes such as \n, \x1b and
/// \u202e.
std::string printable(std::string_view text);

/// The same value, with the characters that printable() escapes written as JSON's own escapes.
std::string printable_json(std::string_view json);

/// For messages: 'é' (U+00E9).
std::string describe_character(char32_t code_point);

}  // namespace cairnn::text
