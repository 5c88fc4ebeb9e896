// Comparing ways of saving on a machine whose speed drifts and jumps. Blocks are paired with their
// neighbours, and a coin decides which of a pair goes first. So drift and position are only noise,
// and the interval rests on the coin, not on any law that the noise would have to follow.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cairnn/bench/bench.h"

namespace cairnn::bench {

/// Seconds of equally long blocks. Those at one index ran next to each other.
struct BlockTimes {
  std::vector<double> baseline, blocking, background;
};

/// Runs `pairs` blocks of the baseline, each between one block of either way of saving.
BlockTimes take_turns(std::int64_t pairs, Saves baseline, std::uint64_t seed,
                      const std::function<double(Saves)>& time_block);

struct Overhead {
  /// Of the total times, since a long run pays for the rare slow save that a median would drop.
  double percent = 0;
  /// The overheads that a paired permutation test would not reject. Nothing for under 6 pairs,
  /// where the coin has too few outcomes to reject any.
  std::optional<Interval> interval;
};

/// There must be a pair.
Overhead overhead_of(std::span<const double> times, std::span<const double> baseline);

}  // namespace cairnn::bench
