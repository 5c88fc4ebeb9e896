#include "logs/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>

#include "cairnn/text/printable.h"

namespace cairnn::logs {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool can_redraw(int descriptor) {
  const char* type = std::getenv("TERM");
  return isatty(descriptor) != 0 && (type == nullptr || std::string_view(type) != "dumb");
}

std::size_t terminal_columns(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string time_of_day() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &local)};
}

}  // namespace

Console::Console(int descriptor, Listener listener)
    : descriptor_(descriptor), terminal_(can_redraw(descriptor)), listener_(std::move(listener)) {}

Console::~Console() { end_progress(); }

void Console::log_to(const ckpt::HeldFolder& folder, const std::filesystem::path& name) {
  const std::lock_guard lock(mutex_);
  // The file warns from inside write_line, which holds the lock.
  file_.emplace(folder, name,
                [this](const std::string& why) { show("warning: " + text::printable(why)); });
}

void Console::info(std::string_view text) {
  const std::lock_guard lock(mutex_);
  write_line(text::printable(text), false);
  if (listener_) listener_(false, text::printable(text));
}

void Console::warn(std::string_view text) {
  const std::lock_guard lock(mutex_);
  write_line("warning: " + text::printable(text), true);
  if (listener_) listener_(true, text::printable(text));
}

void Console::sample(std::string_view label, std::string_view text) {
  info(fmt::format("{}: \"{}\"", label, text));
}

void Console::progress(const Status& status, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (!first_time_) {
    first_time_ = now;
    first_step_ = status.step;
    next_report_ = now + (terminal_ ? 0s : 5s);
  }
  if (now < next_report_) return;

  const Clock::duration elapsed = now - *first_time_;
  std::optional<double> seconds_left;
  if (status.step > first_step_) {
    // The pace since the start includes validation and saving, as the rest of the run will.
    seconds_left = std::chrono::duration<double>(elapsed).count() *
                   static_cast<double>(status.last_step - status.step) /
                   static_cast<double>(status.step - first_step_);
  }
  if (terminal_) {
    bar_ = format_progress(status, seconds_left, terminal_columns(descriptor_));
    write_all(fmt::format("\r{}\x1b[K", bar_));
    next_report_ = now + 100ms;
  } else {
    write_line(format_progress(status, seconds_left, std::nullopt), false);
    // Lines thin out, so that a run of days leaves a log that people can read.
    next_report_ = now + std::clamp<Clock::duration>(elapsed / 4, 10s, 5min);
  }
}

void Console::end_progress() {
  const std::lock_guard lock(mutex_);
  if (!bar_.empty()) write_all(kEraseLine);
  bar_.clear();
}

void Console::write_line(const std::string& line, bool always_show) {
  const bool logged = file_ && file_->append(fmt::format("{} {}\n", time_of_day(), line));
  if (always_show || !logged) show(line);
}

void Console::show(std::string_view line) const {
  write_all(fmt::format("{}{}\n{}", bar_.empty() ? "" : kEraseLine, line, bar_));
}

void Console::write_all(std::string_view bytes) const {
  while (!bytes.empty() && descriptor_ >= 0) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return;
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace cairnn::logs
