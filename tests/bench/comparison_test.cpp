#include "comparison.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <map>
#include <random>

namespace cairnn::bench {
namespace {

Overhead overhead_of_first(std::size_t pairs) {
  constexpr std::array<double, 15> kBaseline{100, 104, 97,  131, 99,  102, 95, 108,
                                             101, 98,  112, 96,  103, 100, 99};
  constexpr std::array<double, 15> kTimes{103, 110, 96,  128, 106, 104, 140, 109,
                                          107, 97,  118, 101, 102, 108, 103};
  return overhead_of(std::span(kTimes).first(pairs), std::span(kBaseline).first(pairs));
}

// The ends are the ratios r, found by bisection, at which either one-sided p-value of SciPy 1.17's
// permutation_test((times - r * baseline,), sum, permutation_type="samples") crosses 0.025.
TEST(Overheads, TheIntervalIsWhatSciPysPermutationTestDoesNotReject) {
  struct Case {
    std::size_t pairs;
    double low, high, tolerance;
  };
  // The last has too many subsets, so it takes a sample of them.
  for (const auto& [pairs, low, high, tolerance] :
       {Case{6, -2.29008, 7.07071, 1e-4}, {10, 0, 17.00680, 1e-4}, {15, 1.26183, 11.83333, 0.3}}) {
    const Interval interval = overhead_of_first(pairs).interval.value();
    EXPECT_NEAR(interval.low, low, tolerance) << pairs;
    EXPECT_NEAR(interval.high, high, tolerance) << pairs;
  }
}

TEST(Overheads, FivePairsHaveNoInterval) { EXPECT_FALSE(overhead_of_first(5).interval); }

TEST(Overheads, ARareSlowSaveCounts) {
  EXPECT_NEAR(overhead_of(std::vector<double>{1, 1, 3, 1}, std::vector<double>(4, 1)).percent, 50,
              1e-9);
}

TEST(Turns, EachGroupHasABlockOfEachWayAndAllSixOrdersAreAsLikely) {
  std::vector<Saves> order;
  const BlockTimes times = take_turns(600, Saves::none, 1, [&](Saves saves) {
    order.push_back(saves);
    return static_cast<double>(order.size() - 1);
  });
  std::map<std::array<Saves, 3>, int> counts;
  for (std::size_t group = 0; group < 600; ++group) {
    for (const auto& [saves, all] : {std::pair{Saves::none, &times.baseline},
                                     {Saves::blocking, &times.blocking},
                                     {Saves::background, &times.background}}) {
      const auto block = static_cast<std::size_t>(all->at(group));
      EXPECT_EQ(order.at(block), saves);
      EXPECT_EQ(block / 3, group);
    }
    ++counts[{order[3 * group], order[3 * group + 1], order[3 * group + 2]}];
  }
  EXPECT_EQ(counts.size(), 6);
  for (const auto& [ways, count] : counts) EXPECT_NEAR(count, 100, 30);
}

/// In how many of 1,000 runs the interval holds the true overhead of background saves. The machine
/// slows down steadily, its speed wanders, and a block's own delay has no finite variance.
int runs_that_hold_the_truth(Saves baseline) {
  std::mt19937_64 random(7);
  const auto uniform = [&] { return (static_cast<double>(random() >> 11) + 0.5) * 0x1p-53; };
  const double truth = baseline == Saves::background ? 0 : 4;
  int held = 0;
  for (int run = 0; run < 1000; ++run) {
    double pace = 1;
    const BlockTimes times = take_turns(10, baseline, random(), [&](Saves saves) {
      pace *= 1.03 + 0.04 * (uniform() - 0.5);
      return pace * (saves == Saves::none ? 1 : 1.04) * (1 + 0.02 / std::pow(uniform(), 0.7));
    });
    const Interval interval = overhead_of(times.background, times.baseline).interval.value();
    held += interval.low <= truth && truth <= interval.high ? 1 : 0;
  }
  return held;
}

// The tolerance is three standard deviations.
TEST(Turns, TheIntervalHoldsTheTruth19TimesIn20DespiteDriftAndOutliers) {
  EXPECT_NEAR(runs_that_hold_the_truth(Saves::none), 950, 21);
  EXPECT_NEAR(runs_that_hold_the_truth(Saves::background), 950, 21);
}

}  // namespace
}  // namespace cairnn::bench
