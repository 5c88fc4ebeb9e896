#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace cairnn::text {

/// What becomes of Python's NaN and Infinity: null, or the word as a string.
enum class NonFinite { null, word };

/// Parses JSON that people or Python may have written; comments are skipped. Throws InputError,
/// naming `origin` and the place.
nlohmann::json parse_json(std::string_view json, std::string_view origin,
                          NonFinite non_finite = NonFinite::null);

/// The text of a JSON file, as UTF-8. It may be in UTF-8, UTF-16 or UTF-32 with a byte-order mark,
/// or else in `other_encoding`.
std::string read_json_text(const std::filesystem::path& path, const std::string& other_encoding);

}  // namespace cairnn::text
