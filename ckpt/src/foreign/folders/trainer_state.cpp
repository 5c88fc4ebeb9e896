#include "foreign/folders/trainer_state.h"

#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "files/bytes.h"
#include "format/source.h"

namespace cairnn::ckpt {
namespace {

constexpr std::size_t kMaxTrainerStateDepth = 64;
constexpr std::size_t kMaxTrainerStateMembers = 10'000;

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

/// Receives the events of nlohmann's parser.
class TopLevelScalars {
 public:
  using Json = nlohmann::json;

  bool null() { return depth_ > 0; }
  bool boolean(bool value) { return add(std::int64_t{value}); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return value > INT64_MAX ? add(static_cast<double>(value))
                             : add(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return enter(); }
  bool start_array(std::size_t) { return depth_ > 0 && enter(); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool key(std::string& name) {
    key_ = std::move(name);
    return true;
  }
  bool parse_error(std::size_t, const std::string&, const Json::exception&) { return false; }

  std::map<std::string, Scalar> scalars;

 private:
  bool add(Scalar value) {
    if (depth_ == 1) scalars[std::string(kTrainerStateScope) + key_] = std::move(value);
    require_at_most(scalars.size(), kMaxTrainerStateMembers, "members");
    return depth_ > 0;
  }

  bool enter() {
    require_at_most(++depth_, kMaxTrainerStateDepth, "levels of nesting");
    return true;
  }

  bool leave() {
    --depth_;
    return true;
  }

  std::size_t depth_ = 0;
  std::string key_;
};

}  // namespace

std::map<std::string, Scalar> parse_trainer_state(std::string_view text) {
  TopLevelScalars top;
  // The parser would take a zero byte for the end.
  require(text.find('\0') == std::string_view::npos &&
              nlohmann::json::sax_parse(with_non_finite_as_null(text), &top),
          "it is not a whole JSON object");
  return std::move(top.scalars);
}

std::map<std::string, Scalar> read_trainer_state(FileSystem& files, const Path& folder) {
  const Path path = folder / kTrainerStateName;
  if (kind_of(files, path) != FileSystem::Kind::file) return {};
  const InputFile file(files, path);
  return naming_file(path, [&] {
    require_at_most(file.size(), kMaxHeaderBytes, "bytes in a trainer's state");
    return parse_trainer_state(file.read_string(0, file.size()));
  });
}

}  // namespace cairnn::ckpt
