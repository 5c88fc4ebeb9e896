#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "logs/append_file.h"
#include "logs/event_log.h"

namespace cairnn::logs {

/// A run's curves: metrics.jsonl and tensorboard_log/. Failures warn, as in AppendFile. Only the
/// holder of the run's lock may open it, and one thread uses it.
class MetricLog {
 public:
  /// The run goes on from `step`, which is 0 for a new one. Later and torn records are dropped.
  MetricLog(const ckpt::HeldFolder& run, std::int64_t step, const Warn& warn);

  /// Writes {"step":40,"split":"train","time":...,"loss":...}; NaN and infinity become null. The
  /// splits "train" and "valid" go to TensorBoard too. A split has one record a step: a step that
  /// it already has is ignored.
  void record(std::string_view split, std::int64_t step, const std::vector<Metric>& metrics);

 private:
  void cut_lines_after(const ckpt::HeldFolder& run, std::int64_t step, const Warn& warn);

  AppendFile lines_;
  std::map<std::string, std::int64_t> last_steps_;
  EventLog train_events_;
  EventLog valid_events_;
};

}  // namespace cairnn::logs
