#include "comparison.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "graph/mix.h"

namespace cairnn::bench {
namespace {

double percent_over(double time, double baseline) { return (time / baseline - 1) * 100; }

/// The overheads of subsets of the pairs, sorted: of all subsets, or of a sample if they are many.
std::vector<double> overheads_of_subsets(std::span<const double> times,
                                         std::span<const double> baseline) {
  constexpr std::size_t kMostForAllSubsets = 13;
  const bool all = times.size() <= kMostForAllSubsets;
  const std::size_t count = (std::size_t{1} << std::min(times.size(), kMostForAllSubsets)) - 1;
  std::vector<double> overheads;
  for (std::uint64_t subset = 1; overheads.size() < count; ++subset) {
    double time = 0;
    double base = 0;
    for (std::size_t pair = 0; pair < times.size(); ++pair) {
      if (((all ? subset >> pair : mix(mix(0, subset), pair)) & 1) == 0) continue;
      time += times[pair];
      base += baseline[pair];
    }
    if (base != 0) overheads.push_back(percent_over(time, base));
  }
  std::ranges::sort(overheads);
  return overheads;
}

}  // namespace

BlockTimes take_turns(std::int64_t pairs, Saves baseline, std::uint64_t seed,
                      const std::function<double(Saves)>& time_block) {
  BlockTimes times;
  std::array<std::pair<Saves, std::vector<double>*>, 3> ways{
      {{baseline, &times.baseline},
       {Saves::blocking, &times.blocking},
       {Saves::background, &times.background}}};
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    // Not std::shuffle, since replicas that were built with unlike libraries must agree.
    for (std::size_t last = ways.size() - 1; last > 0; --last) {
      std::swap(ways[last], ways[mix(mix(seed, pair), last) % (last + 1)]);
    }
    for (const auto& [saves, seconds] : ways) seconds->push_back(time_block(saves));
  }
  return times;
}

Overhead overhead_of(std::span<const double> times, std::span<const double> baseline) {
  Overhead overhead{percent_over(std::reduce(times.begin(), times.end()),
                                 std::reduce(baseline.begin(), baseline.end()))};
  // At the true overhead, each pair is as likely to lie above it as below, by as much. Swapping a
  // subset of the pairs raises the total just if that subset lies below. So the truth is equally
  // likely to be in each gap between the subsets' overheads, or beyond either end.
  const std::vector<double> sorted = overheads_of_subsets(times, baseline);
  if (const std::size_t tail = (sorted.size() + 1) / 40; tail > 0) {
    overhead.interval = {sorted[tail - 1], sorted[sorted.size() - tail]};
  }
  return overhead;
}

}  // namespace cairnn::bench
