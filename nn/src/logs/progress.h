#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace cairnn::logs {

/// Where a run is.
struct Status {
  std::int64_t step = 0;
  std::int64_t last_step = 0;  ///< the step after which this invocation expects to stop
  std::int64_t epoch = 0;      ///< counted from 1
  std::int64_t epochs = 0;
  double loss = std::numeric_limits<double>::quiet_NaN();  ///< NaN until one is known
  double speed = 0;
  std::string_view unit;  ///< of which `speed` is so many a second
};

/// Such as "45s", "3m05s", "2h07m" or "3d04h".
std::string format_duration(double seconds);

/// With four decimals, or with an exponent where a diverging run would fill lines with digits.
std::string format_metric(double value);

/// One line of ASCII. Given a terminal's `columns`, it has a bar and is narrower than that.
std::string format_progress(const Status& status, std::optional<double> seconds_left,
                            std::optional<std::size_t> columns);

}  // namespace cairnn::logs
