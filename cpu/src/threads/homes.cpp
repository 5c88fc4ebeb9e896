#include "threads/homes.h"

#include <functional>

namespace cairnn::cpu {

void Homes::claim(const void* claimant, std::span<const Home> homes) {
  std::vector<Home>& claimed = claims_[claimant];
  if (std::ranges::equal(claimed, homes)) return;
  claimed.assign(homes.begin(), homes.end());
  divisions_.clear();
}

void Homes::release(const void* claimant) {
  if (claims_.erase(claimant) > 0) divisions_.clear();
}

std::span<const std::vector<Range>> Homes::divide(const float* weights, Index count, int tasks) {
  const Home asked{weights, count, tasks};
  for (const auto& [arguments, division] : divisions_) {
    if (arguments == asked) return division;
  }
  constexpr std::size_t kMostDivisions = 16;
  if (divisions_.size() == kMostDivisions) divisions_.clear();
  constexpr int kNobody = -1;
  std::vector<int> owners(divide_up(count, kBlock), kNobody);
  const auto nearest_block = [](Index offset) { return (offset + kBlock / 2) / kBlock; };
  for (const auto& [claimant, homes] : claims_) {
    for (const Home& home : homes) {
      const bool is_inside = std::less_equal()(weights, home.first) &&
                             std::less_equal()(home.first + home.count, weights + count);
      if (!is_inside || home.task >= tasks) continue;
      std::fill(owners.begin() + nearest_block(home.first - weights),
                owners.begin() + nearest_block(home.first - weights + home.count), home.task);
    }
  }
  const Index unclaimed = std::ranges::count(owners, kNobody);
  auto& of_task = divisions_.emplace_back(asked, tasks).second;
  Index dealt = 0;
  for (Index block = 0; block < std::ssize(owners); ++block) {
    auto& ranges = of_task[owners[block] == kNobody ? dealt++ * tasks / unclaimed : owners[block]];
    if (ranges.empty() || ranges.back().end != block * kBlock) ranges.push_back({block * kBlock});
    ranges.back().end = std::min(count, (block + 1) * kBlock);
  }
  return of_task;
}

}  // namespace cairnn::cpu
