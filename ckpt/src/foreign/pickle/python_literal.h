#pragma once

#include <string>
#include <string_view>

// The ways in which Python spells strings inside pickles. Each function throws Malformed.

namespace cairnn::ckpt {

/// The bytes that Python 2's repr of a str stands for, such as 'a\n\xe9' with its quotes.
std::string decode_string_repr(std::string_view repr);

/// The UTF-8 for text in Python's "raw-unicode-escape": Latin-1, with \uXXXX and \UXXXXXXXX.
std::string decode_raw_unicode_escape(std::string_view escaped);

/// The bytes that the UTF-8 form of Latin-1 text stands for.
std::string decode_latin1(std::string_view utf8);

std::string utf8_of(char32_t character);

}  // namespace cairnn::ckpt
