#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "logs/append_file.h"

namespace cairnn::logs {

struct Metric {
  std::string name;
  double value = 0;
};

/// Scalars and texts in a folder of TensorBoard event files. Failures warn, as in AppendFile.
class EventLog {
 public:
  /// The run goes on from `step`, so later and torn records are dropped from the files that cairnn
  /// wrote. New records go to a new file, since a live TensorBoard keeps its place in the old ones.
  EventLog(const ckpt::HeldFolder& run, const std::filesystem::path& subfolder, std::int64_t step,
           const Warn& warn);

  /// These ignore a step that the folder already has.
  void record(std::int64_t step, std::span<const Metric> metrics);
  /// TensorBoard shows the text as it is, but for what text::printable escapes in each line.
  void record_text(std::int64_t step, const std::string& tag, std::string_view text);

 private:
  void append(std::int64_t step, const std::string& summary);

  std::int64_t last_step_ = -1;
  std::optional<AppendFile> file_;
};

}  // namespace cairnn::logs
