#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace cairnn::cli {

/// Interpolates between neighbours. There must be a sample.
inline double quantile(std::vector<double> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double place = fraction * static_cast<double>(samples.size() - 1);
  return std::lerp(samples[static_cast<std::size_t>(place)],
                   samples[static_cast<std::size_t>(std::ceil(place))], place - std::floor(place));
}

}  // namespace cairnn::cli
