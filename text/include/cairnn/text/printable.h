#pragma once

#include <string>
#include <string_view>
#include <vector>

// Users' text, made fit for a message. Any thread may call these.
namespace cairnn::text {

/// One line that is safe to show on a terminal or in a log. Line breaks, other control characters,
/// those that reorder text, and bytes that are not UTF-8 become escapes such as \n, \x1b and
/// \u202e.
std::string printable(std::string_view text);

/// The same value, with the characters that printable() escapes written as JSON's own escapes.
std::string printable_json(std::string_view json);

/// A list that is short enough for a message, such as "a, b, c, and 7 more".
std::string some_names(std::vector<std::string> names);

}  // namespace cairnn::text
