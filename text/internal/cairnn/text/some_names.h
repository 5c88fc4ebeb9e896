#pragma once

#include <string>
#include <vector>

namespace cairnn::text {

/// A list that is short enough for a message, such as "a, b, c, and 7 more".
std::string some_names(std::vector<std::string> names);

}  // namespace cairnn::text
