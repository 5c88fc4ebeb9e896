// The NCCL collective between simulated GPUs, with a thread for each replica.

#include <gmock/gmock.h>

#include <barrier>
#include <future>
#include <latch>

#include "cairnn/core/collective.h"
#include "cairnn/core/error.h"
#include "cuda/simulated.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

struct Meeting {
  explicit Meeting(int size) : barrier(size), letters(size) {}
  std::barrier<> barrier;
  std::vector<std::string> letters;
};

class ThreadControl final : public Control {
 public:
  ThreadControl(Meeting& meeting, int rank, double deadline)
      : meeting_(meeting), rank_(rank), deadline_(deadline) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_.letters.size()); }
  int local_rank() const override { return rank(); }
  int local_size() const override { return size(); }
  double deadline_seconds() const override { return deadline_; }

  void broadcast(std::string& bytes) override { bytes = all_gather(bytes)[0]; }
  std::vector<std::string> all_gather(std::string_view mine) override {
    meeting_.letters[rank_] = mine;
    meeting_.barrier.arrive_and_wait();
    std::vector<std::string> all = meeting_.letters;
    meeting_.barrier.arrive_and_wait();
    return all;
  }
  std::unique_ptr<Collective> make_host_collective() override { return nullptr; }
  void abort(int /*exit_code*/) override { std::abort(); }

 private:
  Meeting& meeting_;
  int rank_;
  double deadline_;
};

/// Runs a replica on each of the listed GPUs.
void run_replicas(const std::vector<int>& gpus, const std::function<void(Device&, Control&)>& body,
                  double deadline = 60) {
  Meeting meeting(static_cast<int>(gpus.size()));
  std::vector<std::future<void>> replicas;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    replicas.push_back(std::async(std::launch::async, [&, rank] {
      ThreadControl control(meeting, static_cast<int>(rank), deadline);
      body(*cairnn_cuda_plugin()->open(gpus[rank], {}), control);
    }));
  }
  for (auto& replica : replicas) replica.get();
}

Array floats_on(Device& device, const std::vector<float>& values) {
  Array array(device, {std::ssize(values)});
  device.compute_stream().upload(array.tensor().data, values.data(), array.tensor().bytes());
  return array;
}

std::vector<float> floats_of(Device& device, const Array& array) {
  std::vector<float> values(array.tensor().elements());
  device.compute_stream().download(values.data(), array.tensor().data, array.tensor().bytes());
  device.compute_stream().synchronize();
  return values;
}

class NcclTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { sim::settings() = {.schedule = GetParam()}; }
};

TEST_P(NcclTest, ASumFollowsEarlierWorkAndPrecedesLaterWork) {
  run_replicas({0, 1, 2}, [](Device& device, Control& control) {
    constexpr std::int64_t kCount = 70'000;  // more than a mailbox holds
    const Array values = floats_on(device, std::vector<float>(kCount, 1.0F + control.rank()));
    const Tensor first = values.tensor().view(0, {3});
    const Tensor rest = values.tensor().view(3, {kCount - 3});
    const auto collective = device.make_collective(control);
    device.kernels().scale(10, first, first);
    collective->start_all_reduce(first);
    collective->start_all_reduce(rest);
    collective->finish_all_reduces();
    device.kernels().binary(Binary::multiply, first, first, first);
    std::vector<float> expected(kCount, 6);
    std::fill_n(expected.begin(), 3, 3600);
    EXPECT_TRUE(floats_of(device, values) == expected);
  });
}

TEST_P(NcclTest, BroadcastAndGatherMoveUnevenAndEmptyShares) {
  run_replicas({0, 1, 2, 3}, [](Device& device, Control& control) {
    const auto rank = static_cast<float>(control.rank());
    const Array mine = floats_on(device, {rank + 0.25F, rank + 0.5F});
    const Array all(device, {5});
    const auto collective = device.make_collective(control);
    collective->gather(mine.tensor().data, all.tensor().data, std::vector<std::size_t>{8, 4, 0, 8});
    collective->broadcast(all.tensor().data, all.tensor().bytes());
    EXPECT_THAT(floats_of(device, all), ::testing::ElementsAre(0.25, 0.5, 1.25, 3.25, 3.5));
  });
}

INSTANTIATE_TEST_SUITE_P(Schedules, NcclTest,
                         ::testing::Values("lazy", "eager", "compute", "exchange"),
                         [](const auto& each) { return each.param; });

TEST(Nccl, TwoReplicasOnOneGpuAreRefusedByAll) {
  sim::settings() = {};
  run_replicas({0, 1, 1}, [](Device& device, Control& control) {
    EXPECT_THAT(input_refusal([&] { device.make_collective(control); }),
                ::testing::HasSubstr("replicas 1 and 2 are on the same GPU"));
  });
}

// `after` runs on replica 0 once it has started a sum that replica 1 never joins.
void abandon_a_sum(const std::function<void(Device&, Collective&, const Tensor&)>& after,
                   sim::Fault fault = sim::Fault::none) {
  sim::settings() = {.fault = fault};
  std::latch given_up(1);
  const auto replica = [&](Device& device, Control& control) {
    const Array values(device, {4});
    const auto collective = device.make_collective(control);
    if (control.rank() == 1) return given_up.wait();
    collective->start_all_reduce(values.tensor());
    collective->finish_all_reduces();
    after(device, *collective, values.tensor());
    given_up.count_down();
  };
  run_replicas({0, 1}, replica, 1);
}

TEST(Nccl, ASilentReplicaEndsEveryWaitSoThatNoHalfMadeSumIsSaved) {
  abandon_a_sum([](Device& device, Collective& collective, const Tensor& values) {
    const auto summed = device.make_event();
    device.compute_stream().record(*summed);
    EXPECT_THAT([&] { device.compute_stream().synchronize(); },
                ::testing::ThrowsMessage<ReplicaError>(::testing::HasSubstr("has not answered")));
    EXPECT_THROW(summed->synchronize(), ReplicaError);
    EXPECT_THROW(collective.start_all_reduce(values), ReplicaError);
  });
}

TEST(Nccl, TheDeadlineHoldsEvenIfTheDrivingThreadNeverWaits) {
  abandon_a_sum([](Device& /*device*/, Collective& collective, const Tensor& values) {
    const auto keep_queueing = [&] {
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
        collective.start_all_reduce(values);
      }
    };
    EXPECT_THROW(keep_queueing(), ReplicaError);
  });
}

TEST(Nccl, TheDeadlineHoldsEvenIfTheAbortNeverReturns) {
  const auto wait = [](Device& device, Collective& /*collective*/, const Tensor& /*values*/) {
    EXPECT_THROW(device.compute_stream().synchronize(), ReplicaError);
  };
  abandon_a_sum(wait, sim::Fault::stuck_abort);
}

TEST(NcclDeathTest, TheStandInRejectsCollectivesThatDoNotMatch) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto replica = [](Device& device, Control& control) {
    const Array values(device, {4 + control.rank()});
    device.make_collective(control)->start_all_reduce(values.tensor());
  };
  EXPECT_DEATH(run_replicas({0, 1}, replica), "mismatched collectives");
}

}  // namespace
}  // namespace cairnn::testing
