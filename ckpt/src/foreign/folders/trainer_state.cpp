#include "foreign/folders/trainer_state.h"

#include <nlohmann/json.hpp>

namespace cairnn::ckpt {
namespace {

/// Python writes NaN and Infinity, which JSON lacks, and a history of losses often has them.
std::string with_non_finite_as_null(std::string_view text) {
  std::string json;
  json.reserve(text.size());
  for (bool quoted = false; !text.empty();) {
    std::size_t word = 0;
    for (const std::string_view each : {"NaN", "Infinity", "-Infinity"}) {
      if (!quoted && text.starts_with(each)) word = each.size();
    }
    const std::string_view next = text.substr(0, word > 0 ? word : text[0] == '\\' ? 2 : 1);
    json += word > 0 ? "null" : next;
    quoted = quoted != (next == "\"");
    text.remove_prefix(next.size());
  }
  return json;
}

std::map<std::string, Scalar> parse_trainer_state(std::string_view text) {
  using Json = nlohmann::json;
  using Event = Json::parse_event_t;
  constexpr const char* kNotWhole = "it is not a whole JSON object";
  std::map<std::string, Scalar> scalars;
  std::string key;
  // Returns whether the parser is to keep what it has met, which it does only of the root.
  const auto visit = [&](int depth, Event event, const Json& value) {
    if (event == Event::object_start || event == Event::array_start) {
      require(depth > 0 || event == Event::object_start, kNotWhole);
      require_at_most(depth + 1, 64, "levels of nesting");
    } else if (depth == 1 && event == Event::key) {
      key = "trainer_state/" + value.get<std::string>();
    } else if (depth == 1 && event == Event::value) {
      const bool is_huge = value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX;
      if (value.is_number_integer()) scalars[key] = value.get<std::int64_t>();
      if (value.is_number_float() || is_huge) scalars[key] = value.get<double>();
      if (value.is_boolean()) scalars[key] = std::int64_t{value.get<bool>()};
      if (value.is_string()) scalars[key] = value.get<std::string>();
      require_at_most(scalars.size(), 10'000, "members");
    }
    return depth == 0;
  };
  // The parser would take a zero byte for the end.
  require(text.find('\0') == std::string_view::npos &&
              Json::parse(with_non_finite_as_null(text), visit, false).is_object(),
          kNotWhole);
  return scalars;
}

}  // namespace

std::map<std::string, Scalar> read_trainer_state(FileSystem& files, const Path& folder) {
  const Path path = folder / kTrainerStateName;
  if (!is_file(files, path)) return {};
  const Bytes file = open_file(files, path);
  return naming_file(path, [&] {
    require_at_most(file.size(), kMaxHeaderBytes, "bytes in a trainer's state");
    return parse_trainer_state(file.text());
  });
}

}  // namespace cairnn::ckpt
