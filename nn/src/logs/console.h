#pragma once

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "logs/append_file.h"
#include "logs/progress.h"

namespace cairnn::logs {

/// What a run tells people. Each call gives one line, as text::printable makes it, and a failure to
/// write never throws. Any thread may call it.
class Console {
 public:
  using Clock = std::chrono::steady_clock;

  using Listener = std::function<void(bool is_warning, const std::string& line)>;

  /// It does not own `descriptor`, and shows nothing if that is -1. The listener hears each line
  /// but those of progress.
  explicit Console(int descriptor = STDERR_FILENO, Listener listener = {});
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  /// From now on lines are appended to the file, with the time. Warnings and the bar are still
  /// shown.
  void log_to(const ckpt::HeldFolder& folder, const std::filesystem::path& name);

  void info(std::string_view text);
  void warn(std::string_view text);
  Warn warner() { return std::bind_front(&Console::warn, this); }
  /// Generated text, in quotes and on one line.
  void sample(std::string_view label, std::string_view text);

  /// Call it at every step: unless it is time to redraw the bar (on a terminal) or to write a plain
  /// line (elsewhere), it only reads the clock.
  void progress(const Status& status, Clock::time_point now = Clock::now());
  /// Takes the bar away, as is needed before writing to the terminal in any other way.
  void end_progress();

 private:
  void write_line(const std::string& line, bool always_show);
  void show(std::string_view line) const;
  void write_all(std::string_view bytes) const;

  int descriptor_;
  bool terminal_;
  Listener listener_;
  std::mutex mutex_;
  std::optional<AppendFile> file_;
  std::string bar_;  // as it is on the screen

  std::optional<Clock::time_point> first_time_;
  std::int64_t first_step_ = 0;
  Clock::time_point next_report_;
};

}  // namespace cairnn::logs
