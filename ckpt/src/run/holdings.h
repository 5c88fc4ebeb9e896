#pragma once

#include <limits>
#include <vector>

#include "read/catalog.h"

namespace cairnn::ckpt {

/// The undamaged checkpoints of a run folder at one moment, and the rules that keep them.
struct Holdings {
  std::vector<Stored> recent;  ///< oldest first
  std::vector<Stored> best;    ///< best first
  bool has_damaged = false;
  Retention retention;
  std::int64_t confirmed = -1;
  bool has_changed = false;  ///< since the manager opened the folder

  bool is_empty() const { return recent.empty() && best.empty() && !has_damaged; }
  /// Of those that the run can go on from; -1 if there is none.
  std::int64_t latest_step(std::int64_t up_to = std::numeric_limits<std::int64_t>::max()) const {
    for (const Stored& stored : resume_order(recent, best)) {
      if (stored.step() <= up_to) return stored.step();
    }
    return -1;
  }
};

/// The rule of pruning. Takes out of `list`, which has the most wanted first, the confirmed ones
/// past the first `keep`, and returns their paths. A `keep` of 0 takes none.
inline std::vector<Path> take_surplus(std::vector<Stored>& list, int keep, std::int64_t confirmed) {
  std::vector<Path> victims;
  if (keep == 0) return victims;
  std::vector<Stored> kept;
  int counted = 0;
  for (Stored& one : list) {
    const bool counts = one.damage.empty() && (one.save.adopted || one.step() <= confirmed);
    if (counts && ++counted > keep && (one.in_best || !one.save.keep_forever)) {
      victims.push_back(one.path);
    } else {
      kept.push_back(std::move(one));
    }
  }
  list = std::move(kept);
  return victims;
}

}  // namespace cairnn::ckpt
