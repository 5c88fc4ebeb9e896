#pragma once

#include <string_view>

namespace cairnn::logs {

struct Metric {
  std::string_view name;  ///< letters, digits and underscores
  double value = 0;
};

}  // namespace cairnn::logs
