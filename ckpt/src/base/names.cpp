#include "base/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/graph.h"

namespace cairnn::ckpt {
namespace {

/// Only the spelling that we write counts, so that a number has one name.
std::optional<std::int64_t> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  std::int64_t number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  if (number < 0 || std::to_string(number) != name) return std::nullopt;
  return number;
}

}  // namespace

bool is_utf8(std::string_view text) {
  // The serializer validates. Its mode that throws would be slow on binary data.
  using Json = nlohmann::json;
  const Json string = text;
  return string.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
         string.dump(-1, ' ', false, Json::error_handler_t::replace);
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

std::string escape_name(std::string_view name) {
  if (name.empty()) return "%";
  // A leading dot is kept for ".slot" and its kind, and safetensors reserves "__metadata__".
  const bool reserved = name.front() == '.' || name == "__metadata__";
  const bool utf8 = is_utf8(name);
  std::string escaped;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '/' || letter == '%' || byte < 0x20 || byte == 0x7F || (byte >= 0x80 && !utf8) ||
        (reserved && escaped.empty())) {
      escaped += fmt::format("%{:02X}", byte);
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string child_path(std::string_view parent, std::string_view name) {
  std::string path(parent);
  if (!path.empty()) path += '/';
  return path += name;
}

std::string slot_key(std::string_view variable, std::string_view optimizer, std::string_view name) {
  return fmt::format("{}/.slot/{}", variable, child_path(optimizer, name));
}

std::string average_key(std::string_view variable) {
  return std::string(variable) += kAverageSuffix;
}

bool is_plain_file_name(std::string_view name) {
  const auto portable = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 255 && name.front() != '.' && name != kManifestName &&
         std::all_of(name.begin(), name.end(), portable);
}

std::optional<std::int64_t> replica_of(std::string_view file) {
  if (file.ends_with(kTensorSuffix)) file.remove_suffix(kTensorSuffix.size());
  return number_after("replica-", file);
}

std::optional<std::int64_t> step_of(std::string_view name) { return number_after("model-", name); }

std::string checkpoint_name(std::int64_t step) { return fmt::format("model-{}", step); }

}  // namespace cairnn::ckpt
