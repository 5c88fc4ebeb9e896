// Comparing ways of saving on a machine whose speed drifts and jumps. Blocks run in groups of
// three, one of each way, in an order that is drawn by lot. So drift, position and what a block
// leaves to the next are only noise, and the interval rests on the lot, not on any law for that
// noise.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cairnn/bench/bench.h"

namespace cairnn::bench {

/// Seconds of equally long blocks. Those at one index ran in one group.
struct BlockTimes {
  std::vector<double> baseline, blocking, background;
};

/// Runs `pairs` groups, each of which pairs a block of the baseline with one of either way.
BlockTimes take_turns(std::int64_t pairs, Saves baseline, std::uint64_t seed,
                      const std::function<double(Saves)>& time_block);

struct Overhead {
  /// Of the total times, since a long run pays for the rare slow save that a median would drop.
  double percent = 0;
  /// The overheads that a paired permutation test would not reject. Nothing for under 6 pairs,
  /// where the lot has too few outcomes to reject any.
  std::optional<Interval> interval;
};

/// There must be a pair.
Overhead overhead_of(std::span<const double> times, std::span<const double> baseline);

}  // namespace cairnn::bench
