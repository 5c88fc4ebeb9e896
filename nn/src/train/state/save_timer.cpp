#include "train/state/save_timer.h"

#include <algorithm>

#include "cairnn/core/phrase.h"

namespace cairnn::train {

void SaveTimer::note_save(Clock::time_point now) {
  has_saved_ = true;
  restart(now);
}

bool SaveTimer::is_due(Clock::time_point now) const {
  // The first save is there to be measured. Should it fail, the usual interval tries again.
  if (overhead_ > 0 && !has_saved_) return true;
  const double seconds =
      overhead_ > 0 && interval_ == 0 ? CheckpointOptions().save_interval : interval_;
  return seconds > 0 && std::chrono::duration<double>(now - since_).count() >= seconds;
}

std::optional<std::string> SaveTimer::measure(const ckpt::SaveResult& saved) {
  constexpr std::size_t kSavesWeighed = 8;
  constexpr double kChangeWorthSaying = 2;
  if (overhead_ == 0) return std::nullopt;
  latest_.push_back(saved);
  if (latest_.size() > kSavesWeighed) latest_.pop_front();
  // Means, since a rare slow save costs time too.
  double stall_ms = 0;
  double cost_ms = 0;
  for (const ckpt::SaveResult& one : latest_) {
    stall_ms += one.stall_ms / static_cast<double>(latest_.size());
    cost_ms += one.durable_ms / static_cast<double>(latest_.size());
  }
  interval_ = cost_ms / 1000 * (100 + overhead_) / overhead_;
  if (interval_ < said_interval_ * kChangeWorthSaying &&
      interval_ > said_interval_ / kChangeWorthSaying) {
    return std::nullopt;
  }
  said_interval_ = interval_;
  return phrase(
      "saving every {:.{}f} s, for a `save_overhead` of at most {}%: a save stalls training for "
      "{:.1f} ms and takes {:.1f} ms more to write",
      interval_, interval_ < 10 ? 2 : 0, overhead_, stall_ms, cost_ms - stall_ms);
}

}  // namespace cairnn::train
