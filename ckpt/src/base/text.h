// Reading numbers and lines from text, converting to and from UTF-8, and wording messages.
#pragma once

#include <charconv>

#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

/// Nothing unless all of `text` is one number, in decimal unless a base is given.
template <typename Number>
std::optional<Number> parse_number(std::string_view text, auto... base) {
  Number number{};
  const char* const end = text.data() + text.size();
  const std::from_chars_result parsed = std::from_chars(text.data(), end, number, base...);
  return parsed.ec == std::errc{} && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

std::string_view without_blanks(std::string_view text);
/// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);

bool is_utf8(std::string_view text);
/// Throws Malformed for what is no character.
std::string utf8_of(char32_t character);
/// The bytes that the UTF-8 form of Latin-1 text stands for.
std::string decode_latin1(std::string_view utf8);
/// A name from a file, with what is not UTF-8 written as \xNN.
std::string valid_utf8(std::string_view name);
/// A JSON string, spelled as our files and messages have it: each control character as \u00XX, and
/// so too each high byte of text that is not UTF-8. nlohmann/json has no such mode.
std::string json_quoted(std::string_view text);
/// `"key":json`, a member of an object.
inline std::string json_entry(std::string_view key, const std::string& json) {
  return json_quoted(key) + ':' + json;
}
/// Such as `"a", "b" and 7 more`.
std::string some_keys(const std::vector<std::string>& keys);

/// Such as "F32 [2, 3]".
template <class Tensor>
std::string type_and_shape(const Tensor& tensor) {
  return std::string(dtype_name(tensor.dtype)) + ' ' + shape_text(tensor.shape);
}

}  // namespace cairnn::ckpt
