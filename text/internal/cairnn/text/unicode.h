#pragma once

#include <string>
#include <string_view>

// Any thread may call these.

namespace cairnn::text {

constexpr char32_t kLastCodePoint = 0x10FFFF;

/// Decodes the front of `utf8`. What remains begins with an invalid or incomplete sequence.
std::u32string take_utf8(std::string_view& utf8);

std::string to_utf8(std::u32string_view text);

/// For messages: 'é' (U+00E9).
std::string describe_character(char32_t code_point);

}  // namespace cairnn::text
