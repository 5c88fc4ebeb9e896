#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>

#include "cairnn/nn/trainer.h"

namespace cairnn::train {

/// Says when a timed save is due: after `save_interval`, or after the interval that keeps saves
/// within `save_overhead`. Only rank 0's matters, since it alone sees what a save takes.
///
/// A save is charged its stall and its whole write, as if training waited for it. The write's share
/// of the cores, the memory bus and a GPU's link cannot be seen from here, and is at most that. It
/// also follows that no save waits for the one before.
class SaveTimer {
 public:
  using Clock = std::chrono::steady_clock;

  explicit SaveTimer(const CheckpointOptions& options)
      : overhead_(options.save_overhead), interval_(options.save_interval) {}

  /// The time counts from now.
  void restart(Clock::time_point now) { since_ = now; }
  /// A save has been asked for, by whatever cause.
  void note_save(Clock::time_point now);
  bool is_due(Clock::time_point now) const;
  /// Takes in a save that has succeeded. Returns a line to say, if the interval is new or is far
  /// from the one last said.
  std::optional<std::string> measure(const ckpt::SaveResult& saved);

 private:
  double overhead_;
  double interval_;
  double said_interval_ = 0;
  bool has_saved_ = false;
  Clock::time_point since_;
  std::deque<ckpt::SaveResult> latest_;
};

}  // namespace cairnn::train
