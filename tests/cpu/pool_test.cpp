#include "base/pool.h"

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <vector>

namespace cairnn::cpu {
namespace {

constexpr std::size_t kMiB = 1 << 20;

TEST(Pool, ServesSmallCallsFromALargeOnesPagesAndJoinsThemAgain) {
  Pool pool;
  const std::byte* first = pool.allocate(64 * kMiB).get();
  std::vector<Memory> pieces(16);
  for (Memory& piece : pieces) piece = pool.allocate(4 * kMiB);
  EXPECT_EQ(pool.mapped_bytes(), 64 * kMiB);
  std::shuffle(pieces.begin(), pieces.end(), std::mt19937(1));
  for (Memory& piece : pieces) piece.reset();
  EXPECT_EQ(pool.allocate(64 * kMiB).get(), first);
}

TEST(Pool, NeverLendsAByteTwiceOrMapsMuchMoreThanItsPeak) {
  Pool pool;
  std::mt19937 random(1);
  std::vector<std::pair<Memory, std::size_t>> held(12);
  std::size_t peak = 0;
  for (int round = 0; round < 3000; ++round) {
    auto& [memory, bytes] = held[random() % held.size()];
    memory.reset();
    // The sizes drift upwards, which strands the blocks of a simpler cache.
    bytes = (1 + random() % (2 + round / 20)) * kMiB / 4;
    memory = pool.allocate(bytes);
    std::set<std::pair<std::byte*, std::size_t>> ranges;
    for (const auto& [each, size] : held) ranges.emplace(each.get(), size);
    std::size_t in_use = 0;
    const std::byte* end = nullptr;
    for (const auto& [data, size] : ranges) {
      ASSERT_GE(data, end);
      end = data + size;
      in_use += size;
    }
    peak = std::max(peak, in_use);
    ASSERT_LE(pool.mapped_bytes(), peak + peak / 4 + Pool::kSpareBytes);
  }
  for (const auto& [memory, bytes] : held) memory[0] = memory[bytes - 1] = std::byte{1};
}

TEST(Pool, ForgetsAnOldPeak) {
  Pool pool(Pool::Clock::duration::zero());
  pool.allocate(256 * kMiB);
  pool.allocate(kMiB);
  EXPECT_LE(pool.mapped_bytes(), 2 * kMiB + Pool::kSpareBytes);
}

TEST(Pool, RefusesWhatNoMachineHas) {
  Pool pool;
  for (const int bits : {55, 63}) EXPECT_THROW(pool.allocate(std::size_t{1} << bits), DeviceError);
  EXPECT_EQ(pool.mapped_bytes(), 0);
}

}  // namespace
}  // namespace cairnn::cpu
