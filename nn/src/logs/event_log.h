#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "logs/append_file.h"

namespace cairnn::logs {

struct Metric {
  std::string name;
  double value = 0;
};

/// Scalars in a folder of TensorBoard event files. Failures warn, as in AppendFile.
class EventLog {
 public:
  /// The run goes on from `step`, so later and torn records are dropped from the files that cairnn
  /// wrote. New records go to a new file, since a live TensorBoard keeps its place in the old ones.
  EventLog(const ckpt::HeldFolder& run, const std::filesystem::path& subfolder, std::int64_t step,
           const Warn& warn);

  /// Ignores a step that the folder already has.
  void record(std::int64_t step, std::span<const Metric> metrics);

 private:
  std::int64_t last_step_ = -1;
  std::optional<AppendFile> file_;
};

}  // namespace cairnn::logs
