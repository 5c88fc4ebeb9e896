// Runs under mpirun: every rank goes through the same tests.

#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "cairnn/backends/backends.h"
#include "cairnn/core/collective.h"
#include "cairnn/core/error.h"
#include "cairnn/cpu/device.h"
#include "mpi/worker.h"

namespace cairnn::testing {
namespace {

/// Longer than two of the parts that a transfer is cut into.
constexpr std::size_t kLongMessage = (9 << 20) + 1;

std::string pattern(int rank, std::size_t length) {
  std::string bytes(length, '\0');
  char* next = bytes.data();
  for (std::size_t i = 0; i < length; ++i) next[i] = static_cast<char>(i % 251 + rank);
  return bytes;
}

std::string_view bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

/// The magnitudes differ by rank, so the order of a sum shows in its bits.
float share_of(int rank, std::size_t index) {
  return static_cast<float>(index % 1009) / 7 * (rank % 2 == 0 ? 1.0F : -1e-3F) + rank;
}

/// Reduces the pieces of one buffer, with rank `late` falling behind at each.
std::vector<float> reduced(Collective& collective, const std::vector<std::int64_t>& pieces,
                           int late) {
  std::vector<float> values(std::accumulate(pieces.begin(), pieces.end(), std::int64_t{0}));
  float* next = values.data();
  for (std::size_t i = 0, count = values.size(); i < count; ++i)
    next[i] = share_of(control->rank(), i);
  for (const std::int64_t size : pieces) {
    if (control->rank() == late) std::this_thread::sleep_for(std::chrono::milliseconds(3));
    collective.start_all_reduce({next, DType::f32, {size}});
    next += size;
  }
  collective.finish_all_reduces();
  return values;
}

TEST(Control, RanksOfOneHostAreAllLocal) {
  EXPECT_GT(control->size(), 1);
  EXPECT_EQ(control->local_size(), control->size());
  EXPECT_EQ(control->local_rank(), control->rank());
}

TEST(Control, CpuReplicasShareOutTheCores) {
  const auto shared = open_device("cpu", {}, control);
  const auto alone =
      open_device("cpu", {.threads = std::max(1, allowed_cores() / control->size())});
  EXPECT_EQ(shared->description(), alone->description());
}

TEST(Control, ADeviceThatOneReplicaCannotOpenFailsOnAll) {
  const DeviceOptions options{.precision =
                                  control->rank() == 1 ? Precision::tf32 : Precision::fp32};
  EXPECT_THAT([&] { open_device("cpu", options, control); },
              ::testing::ThrowsMessage<InputError>(::testing::StartsWith("replica 1: ")));
}

TEST(Control, BroadcastGivesRankZerosBytesAtAnyLength) {
  for (const std::size_t length : {std::size_t{0}, std::size_t{5}, kLongMessage}) {
    std::string bytes = control->rank() == 0 ? pattern(0, length) : "stale";
    control->broadcast(bytes);
    EXPECT_TRUE(bytes == pattern(0, length)) << length;
  }
}

TEST(Control, AllGatherGivesEveryRanksBytesInOrder) {
  const auto length = [](int rank) { return rank == 1 ? kLongMessage : rank; };
  const auto all = control->all_gather(pattern(control->rank(), length(control->rank())));
  ASSERT_EQ(all.size(), control->size());
  for (int rank = 0; rank < control->size(); ++rank) {
    EXPECT_TRUE(all[rank] == pattern(rank, length(rank))) << rank;
  }
}

TEST(HostCollective, AllReduceSumsPiecesOfAnySize) {
  const auto collective = control->make_host_collective();
  const auto sums = reduced(*collective, {1, 0, 3'500'001, 2, 1000}, -1);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    double sum = 0;
    for (int rank = 0; rank < control->size(); ++rank) sum += share_of(rank, i);
    wrong += std::abs(sums[i] - sum) > 1e-6 * (std::abs(sum) + 1);
  }
  EXPECT_EQ(wrong, 0);
}

TEST(HostCollective, AllReduceGivesTheSameBitsOnEveryRankWhoeverIsLate) {
  const auto collective = control->make_host_collective();
  const std::vector<std::int64_t> pieces = {100'003, 7, 70'001, 90'000};
  const auto first = reduced(*collective, pieces, -1);
  for (int late = 0; late < control->size(); ++late) {
    for (const auto& bytes : control->all_gather(bytes_of(reduced(*collective, pieces, late)))) {
      EXPECT_TRUE(bytes == bytes_of(first)) << late;
    }
  }
}

TEST(HostCollective, GatherJoinsUnevenPartsOnRankZero) {
  std::vector<std::size_t> sizes;
  std::string expected;
  for (int rank = 0; rank < control->size(); ++rank) {
    sizes.push_back(rank == 1 ? 0 : 1000 * rank + 3);
    expected += pattern(rank, sizes.back());
  }
  const bool root = control->rank() == 0;
  std::string all(expected.size(), '?');
  const auto mine = pattern(control->rank(), sizes[control->rank()]);
  control->make_host_collective()->gather(mine.data(), root ? all.data() : nullptr, sizes);
  if (root) {
    EXPECT_EQ(all, expected);
  }
}

TEST(Control, MessagesMayExceedTwoGibibytes) {
  if (std::getenv("CAIRNN_LARGE_TESTS") == nullptr) {
    GTEST_SKIP() << "it needs 4.3 GiB for each rank; set CAIRNN_LARGE_TESTS to run it";
  }
  const std::size_t length = (std::size_t{1} << 31) + 5;
  std::string bytes = control->rank() == 0 ? std::string(length - 1, 'a') + 'z' : "";
  control->broadcast(bytes);
  EXPECT_EQ(bytes.find_first_not_of('a'), length - 1);
  EXPECT_TRUE(control->all_gather(control->rank() == 1 ? std::string_view(bytes) : "")[1] == bytes);
}

}  // namespace
}  // namespace cairnn::testing
