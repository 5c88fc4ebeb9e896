#include "cairnn/text/json_text.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cairnn/core/error.h"
#include "cairnn/text/text_reader.h"

namespace cairnn::text {
namespace {

/// Python's json module writes these three words, which JSON lacks.
std::string without_non_finite(std::string_view json, NonFinite non_finite) {
  std::string result;
  bool in_string = false;
  while (!json.empty()) {
    std::size_t length = in_string && json[0] == '\\' ? 2 : 1;
    std::string replacement(json.substr(0, length));
    if (json[0] == '"') in_string = !in_string;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !json.starts_with(word)) continue;
      length = word.size();
      replacement = non_finite == NonFinite::null ? "null" : fmt::format("\"{}\"", word);
    }
    result += replacement;
    json.remove_prefix(std::min(length, json.size()));
  }
  return result;
}

}  // namespace

nlohmann::json parse_json(std::string_view json, std::string_view origin, NonFinite non_finite) {
  // Printing or copying a value recurses, so deep nesting would overflow the stack.
  constexpr int kMaxDepth = 64;
  const auto limit_depth = [&](int depth, nlohmann::json::parse_event_t, nlohmann::json&) {
    if (depth > kMaxDepth) throw InputError(fmt::format("{} is nested too deeply", origin));
    return true;
  };
  try {
    return nlohmann::json::parse(without_non_finite(json, non_finite), limit_depth, true, true);
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    throw InputError(fmt::format("{} is not valid JSON: {:.300}", origin, cause));
  }
}

std::string read_json_text(const std::filesystem::path& path, const std::string& other_encoding) {
  try {
    return read_small_text(path);
  } catch (const InputError&) {
    const Encoding::Kind kind = find_encoding(other_encoding).kind;
    if (kind == Encoding::Kind::utf8 || kind == Encoding::Kind::bytes) throw;
    return read_small_text(path, {.encoding = other_encoding});
  }
}

}  // namespace cairnn::text
