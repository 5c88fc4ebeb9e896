#include "format/strict_json.h"

#include <fmt/core.h>

#include <limits>
#include <utility>
#include <vector>

#include "base/parsing.h"
#include "base/text.h"

namespace cairnn::ckpt {
namespace {

constexpr std::size_t kMaxJsonDepth = 16;
constexpr std::size_t kMaxMemberValues = 1'000'000;

/// Builds a document from parser events. The library's own builder keeps the last of repeated
/// keys, and its filtering one takes quadratic time.
class StrictBuilder {
 public:
  using Json = nlohmann::json;

  /// With `visit`, each member of the root is given to it and then dropped.
  StrictBuilder(Json& root, JsonMemberVisitor visit) : next_(&root), visit_(std::move(visit)) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return open(Json::object()); }
  bool start_array(std::size_t) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    const auto [member, fresh] = open_.back()->get_ref<Json::object_t&>().emplace(name, nullptr);
    if (!fresh) throw DamagedError(fmt::format("the key {} is repeated", json_quoted(name)));
    next_ = &member->second;
    if (open_.size() == 1) outer_member_ = &*member;
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) {
    throw DamagedError(fmt::format("the JSON is malformed at byte {}", position));
  }

 private:
  void place(Json value) {
    if (visit_)
      require_at_most(++member_values_, kMaxMemberValues, "values in an entry of a header");
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
  }

  bool end_value() {
    if (!visit_ || open_.size() != 1 || outer_member_ == nullptr) return true;
    visit_(outer_member_->first, std::exchange(outer_member_->second, nullptr));
    member_values_ = 0;
    return true;
  }

  bool add(Json value) {
    place(std::move(value));
    return end_value();
  }

  bool open(Json container) {
    if (visit_) require_at_most(open_.size() + 1, kMaxJsonDepth, "levels of nesting");
    if (open_.size() == kMaxJsonDepth) {
      throw DamagedError(fmt::format("the JSON nests more than {} deep", kMaxJsonDepth));
    }
    place(std::move(container));
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return end_value();
  }

  Json* next_;
  std::vector<Json*> open_;
  JsonMemberVisitor visit_;
  Json::object_t::value_type* outer_member_ = nullptr;
  std::size_t member_values_ = 0;
};

void expect_json(bool holds, const char* wanted, const nlohmann::json& value) {
  if (holds) return;
  throw DamagedError(fmt::format("{} is wanted, not {}", wanted,
                                 value.is_number() ? value.dump() : value.type_name()));
}

}  // namespace

nlohmann::json parse_strict_json(std::string_view text, const JsonMemberVisitor& visit) {
  // The parser would take a zero byte for the end.
  if (text.find('\0') != std::string_view::npos) throw DamagedError("the JSON holds a zero byte");
  nlohmann::json root;
  StrictBuilder builder(root, visit);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return root;
}

const nlohmann::json& json_member(const nlohmann::json& object, const char* name) {
  const auto& members = json_object(object);
  const auto member = members.find(name);
  if (member == members.end()) throw DamagedError(fmt::format("\"{}\" is missing", name));
  return member->second;
}

const nlohmann::json::object_t& json_object(const nlohmann::json& value) {
  expect_json(value.is_object(), "an object", value);
  return value.get_ref<const nlohmann::json::object_t&>();
}

const nlohmann::json::array_t& json_array(const nlohmann::json& value) {
  expect_json(value.is_array(), "an array", value);
  return value.get_ref<const nlohmann::json::array_t&>();
}

const std::string& json_string(const nlohmann::json& value) {
  expect_json(value.is_string(), "a string", value);
  return value.get_ref<const std::string&>();
}

std::int64_t json_integer(const nlohmann::json& value) {
  constexpr std::uint64_t kLargest = std::numeric_limits<std::int64_t>::max();
  expect_json(value.is_number_unsigned() ? value.get<std::uint64_t>() <= kLargest
                                         : value.is_number_integer(),
              "a 64-bit integer", value);
  return value.get<std::int64_t>();
}

std::int64_t json_count(const nlohmann::json& value) {
  expect_json(value.is_number_unsigned(), "a count", value);
  return json_integer(value);
}

Shape json_shape(const nlohmann::json& value) {
  if (json_array(value).size() > kMaxRank) {
    throw DamagedError(fmt::format("a shape has more than {} axes", kMaxRank));
  }
  Shape shape;
  for (const auto& extent : json_array(value)) shape.push_back(json_count(extent));
  return shape;
}

std::uint64_t stored_size(DType dtype, const Shape& shape) {
  try {
    return byte_size(dtype, shape);
  } catch (const InputError& error) {
    throw DamagedError(error.what());
  }
}

}  // namespace cairnn::ckpt
