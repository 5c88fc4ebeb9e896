#include "threads/homes.h"

#include <gtest/gtest.h>

#include <cmath>

#include "pointwise/adam.h"

namespace cairnn::cpu {
namespace {

constexpr Index kHomeBlock = Homes::kBlock;

/// The task of each block. It fails the test unless each has exactly one.
std::vector<int> owners_of(Homes& homes, const std::vector<float>& weights, int tasks) {
  std::vector<int> owners(divide_up(std::ssize(weights), kHomeBlock), -1);
  Index covered = 0;
  const auto ranges = homes.divide(weights.data(), std::ssize(weights), tasks);
  for (int task = 0; task < tasks; ++task) {
    for (const Range& range : ranges[task]) {
      covered += range.size();
      for (Index i = range.begin; i < range.end; i += kHomeBlock) owners.at(i / kHomeBlock) = task;
    }
  }
  EXPECT_EQ(covered, std::ssize(weights));
  return owners;
}

TEST(Homes, FollowClaimsAndShareTheRestEvenly) {
  const std::vector<float> weights(6 * kHomeBlock - 3), others(kHomeBlock);
  Homes homes;
  EXPECT_EQ(owners_of(homes, weights, 2), (std::vector{0, 0, 0, 1, 1, 1}));
  homes.claim(&weights, std::vector<Home>{{&weights[5], kHomeBlock, 1},
                                          {&weights[4 * kHomeBlock - 5], kHomeBlock, 0},
                                          {others.data(), kHomeBlock, 1}});
  EXPECT_EQ(owners_of(homes, weights, 2), (std::vector{1, 0, 0, 1, 0, 1}));
  EXPECT_EQ(owners_of(homes, weights, 1), std::vector(6, 0));
  homes.release(&weights);
  EXPECT_EQ(owners_of(homes, weights, 2), (std::vector{0, 0, 0, 1, 1, 1}));
}

TEST(Homes, ChangeNoBitOfAnUpdate) {
  constexpr Index kCount = 50'001;
  const auto updated = [](int threads, bool claims) {
    std::vector<float> all(4 * kCount);
    for (Index i = 0; i < 2 * kCount; ++i) all[i] = std::sin(static_cast<float>(i)) * (i % 97);
    const auto part = [&](Index k) { return Tensor{&all[k * kCount], DType::f32, {kCount}}; };
    StepTally tally{.loss_count = 3};
    StepState state{.learning_rate = 0.1F};
    Team team(threads);
    if (claims) team.homes().claim(&all, std::vector<Home>{{&all[777], 30'000, threads - 1}});
    std::vector<double> squares;
    update_by_adam(best_simd(), team,
                   {.values = part(0),
                    .gradients = part(1),
                    .first_moment = part(2),
                    .second_moment = part(3),
                    .tally = &tally,
                    .state = &state,
                    .max_norm = 1},
                   squares);
    EXPECT_EQ(state.updates, 1);
    all.push_back(state.gradient_norm);
    return all;
  };
  EXPECT_TRUE(updated(3, true) == updated(1, false));
}

}  // namespace
}  // namespace cairnn::cpu
