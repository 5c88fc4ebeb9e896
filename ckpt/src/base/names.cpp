#include "base/names.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cairnn/ckpt/graph.h"

namespace cairnn::ckpt {
namespace {

/// Only the spelling that we write counts, so that a number has one name.
std::optional<std::int64_t> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  const auto number = parse_number<std::int64_t>(name);
  return number >= 0 && std::to_string(*number) == name ? number : std::nullopt;
}

}  // namespace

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

std::string average_key(std::string_view variable) { return fmt::format("{}/.average", variable); }

bool is_plain_file_name(std::string_view name) {
  const auto portable = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
           c == '_' || c == '.';
  };
  return !name.empty() && name.size() <= 255 && name.front() != '.' && name != kManifestName &&
         std::ranges::all_of(name, portable);
}

std::optional<std::int64_t> replica_of(std::string_view file) {
  if (file.ends_with(kTensorSuffix)) file.remove_suffix(kTensorSuffix.size());
  return number_after("replica-", file);
}

std::optional<std::int64_t> step_of(std::string_view name) { return number_after("model-", name); }

std::string checkpoint_name(std::int64_t step) { return fmt::format("model-{}", step); }

}  // namespace cairnn::ckpt
