#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <locale>
#include <nlohmann/json.hpp>

#include "base/parsing.h"

namespace cairnn::ckpt {

std::string_view without_blanks(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

bool is_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return true;
  // The serializer validates. Its mode that throws would be slow on binary data.
  using Json = nlohmann::json;
  const Json string = text;
  return string.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
         string.dump(-1, ' ', false, Json::error_handler_t::replace);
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

std::string decode_latin1(std::string_view utf8) {
  std::string bytes;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const auto lead = static_cast<unsigned char>(utf8[i]);
    const bool two_bytes = lead >= 0x80 && i + 1 < utf8.size();
    bytes += static_cast<char>(two_bytes ? lead << 6 | (utf8[++i] & 0x3F) : lead);
  }
  return bytes;
}

std::string valid_utf8(std::string_view name) {
  if (is_utf8(name)) return std::string(name);
  std::string valid;
  while (!name.empty()) {
    const auto lead = static_cast<unsigned char>(name[0]);
    const std::string_view character = name.substr(0, std::max(std::countl_one(lead), 1));
    const bool is_whole = lead < 0x80 || is_utf8(character);
    valid += is_whole ? std::string(character) : fmt::format("\\x{:02x}", lead);
    name.remove_prefix(is_whole ? character.size() : 1);
  }
  return valid;
}

std::string json_quoted(std::string_view text) {
  const bool utf8 = is_utf8(text);
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || (byte >= 0x80 && !utf8)) {
      quoted += fmt::format("\\u{:04x}", byte);
      continue;
    }
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return quoted += '"';
}

std::string some_keys(const std::vector<std::string>& keys) {
  constexpr std::size_t kShown = 4;
  std::string text;
  for (std::size_t i = 0; i < std::min(keys.size(), kShown); ++i) {
    text += (i > 0 ? ", " : "") + json_quoted(keys[i]);
  }
  if (keys.size() > kShown) text += fmt::format(" and {} more", keys.size() - kShown);
  return text;
}

}  // namespace cairnn::ckpt
