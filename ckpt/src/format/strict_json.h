#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

using JsonMemberVisitor = std::function<void(const std::string& key, const nlohmann::json& value)>;

/// Like the rest of this file, it throws DamagedError. Repeated keys and deep nesting are refused.
///
/// `visit` is for another tool's object: it is given each member, which is then dropped. Unlike
/// ours, such an object may pass a limit and still be whole, so then this throws Unsupported.
nlohmann::json parse_strict_json(std::string_view text, const JsonMemberVisitor& visit = {});

const nlohmann::json& json_member(const nlohmann::json& object, const char* name);
const nlohmann::json::object_t& json_object(const nlohmann::json& value);
const nlohmann::json::array_t& json_array(const nlohmann::json& value);
const std::string& json_string(const nlohmann::json& value);
std::int64_t json_integer(const nlohmann::json& value);
/// An integer that is not negative.
std::int64_t json_count(const nlohmann::json& value);
/// At most kMaxRank counts.
Shape json_shape(const nlohmann::json& value);

/// byte_size for a shape that a file gave.
std::uint64_t stored_size(DType dtype, const Shape& shape);

}  // namespace cairnn::ckpt
