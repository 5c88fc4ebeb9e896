#include "logs/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace cairnn::logs {
namespace {

std::string format_speed(double per_second, std::string_view unit) {
  if (per_second >= 1e6) return fmt::format("{:.2f}M {}/s", per_second / 1e6, unit);
  if (per_second >= 1e3) return fmt::format("{:.1f}k {}/s", per_second / 1e3, unit);
  return fmt::format("{:.0f} {}/s", per_second, unit);
}

}  // namespace

std::string format_duration(double seconds) {
  const auto s = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (s < 60) return fmt::format("{}s", s);
  if (s < 3600) return fmt::format("{}m{:02}s", s / 60, s % 60);
  if (s < 86400) return fmt::format("{}h{:02}m", s / 3600, s / 60 % 60);
  return fmt::format("{}d{:02}h", s / 86400, s / 3600 % 24);
}

std::string format_metric(double value) {
  return std::abs(value) < 1e7 ? fmt::format("{:.4f}", value) : fmt::format("{:.4e}", value);
}

std::string format_progress(const Status& status, std::optional<double> seconds_left,
                            std::optional<std::size_t> columns) {
  const double done = std::clamp(
      static_cast<double>(status.step) / std::max(1.0, static_cast<double>(status.last_step)), 0.0,
      1.0);
  const std::string epoch = fmt::format("epoch {}/{}", status.epoch, status.epochs);
  const int percent = static_cast<int>(100 * done);
  const std::string_view gap = columns ? "  " : ", ";
  std::string loss;
  std::string pace;
  if (std::isfinite(status.loss)) loss = fmt::format("{}loss {:.3f}", gap, status.loss);
  if (status.speed > 0) {
    pace.append(gap).append(format_speed(status.speed, status.unit));
  }
  if (seconds_left) pace += fmt::format("{}{} left", gap, format_duration(*seconds_left));
  if (!columns) {
    return fmt::format("{}, step {}/{} ({}%){}{}", epoch, status.step, status.last_step, percent,
                       loss, pace);
  }

  // The last column stays free, since writing there wraps on some terminals.
  const std::size_t room = std::max<std::size_t>(*columns, 1) - 1;
  // Room is kept for the widest figures, so that the bar does not jitter.
  constexpr std::size_t kFiguresWidth = 51;
  constexpr std::size_t kShortestBar = 8;
  constexpr std::size_t kLongestBar = 40;
  std::string line;
  if (room >= epoch.size() + kFiguresWidth + kShortestBar) {
    const std::size_t width = std::min(room - epoch.size() - kFiguresWidth, kLongestBar);
    const std::string bar(static_cast<std::size_t>(done * static_cast<double>(width)), '#');
    line = fmt::format("{} [{:.<{}}] {:3}%{}{}", epoch, bar, width, percent, loss, pace);
  } else {
    line = fmt::format("{} {}%{}{}", epoch, percent, loss, pace);
    if (line.size() > room) line = fmt::format("{}%{}", percent, pace);
  }
  return line.substr(0, room);
}

}  // namespace cairnn::logs
