#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Any thread may call these.

namespace cairnn::text {

constexpr char32_t kLastCodePoint = 0x10FFFF;
constexpr std::size_t kLongestUtf8 = 4;  ///< in bytes a character

/// Whether a byte of UTF-8 is any but the first of its character.
constexpr bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }
std::int64_t count_characters(std::string_view utf8);

/// Decodes the front of `utf8`. What remains begins with an invalid or incomplete sequence.
std::u32string take_utf8(std::string_view& utf8);

std::string to_utf8(std::u32string_view text);

/// For messages: 'é' (U+00E9).
std::string describe_character(char32_t code_point);

}  // namespace cairnn::text
