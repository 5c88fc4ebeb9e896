#include "threads/team.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>

namespace cairnn::cpu {
namespace {

/// Has task 1 run on the second thread of the team, by keeping the driver busy until it starts.
template <class Task>
void run_on_worker(Team& team, const Task& task) {
  const std::thread::id driver = std::this_thread::get_id();
  std::atomic<bool> started = false;
  while (!started) {
    team.run(2, [&](int k) {
      if (k == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (std::this_thread::get_id() == driver) return;
      started = true;
      task();
    });
  }
}

TEST(Team, RunsEachTaskOnceAndPublishesItsWrites) {
  Team team(5);
  std::vector<int> runs(5), expected(5);
  for (int round = 0; round < 20'000; ++round) {
    const int tasks = 1 + round % 5;
    team.run(tasks, [&](int k) { ++runs[k]; });
    for (int k = 0; k < tasks; ++k) ++expected[k];
    // Lets the others fall asleep now and then.
    if (round % 1000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(runs, expected);
}

/// Groups of three tasks have 200 and 300 phases, in which each reads what its partners wrote in
/// the one before.
void expect_phases_keep_order(Team& team, int slow_task) {
  constexpr int kTasks = 6, kPartners = 3;
  std::vector<std::array<Index, 2>> written(kTasks);
  std::vector<Index> taken(kTasks);
  std::atomic<int> wrong = 0;
  team.run_in_phases(kTasks, kPartners, [&](int task, Index phase) {
    const int group = task / kPartners;
    wrong += static_cast<int>(phase != taken[task]++);
    for (int k = group * kPartners; phase > 0 && k < (group + 1) * kPartners; ++k) {
      wrong += static_cast<int>(written[k][(phase - 1) % 2] != phase);
    }
    if (task == slow_task && phase % 50 == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    written[task][phase % 2] = phase + 1;
    return phase + 1 < 200 + 100 * group;
  });
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(taken, (std::vector<Index>{200, 200, 200, 300, 300, 300}));
}

TEST(Team, PartnersKeepInStepWhicheverIsSlow) {
  Team team(6);
  for (int slow_task = -1; slow_task < 6; ++slow_task) expect_phases_keep_order(team, slow_task);
}

TEST(Team, PartnersThatMissAMeetingDoNotWaitForOthersToFinish) {
  Team team(4);
  std::atomic<bool> first_pair_has_finished = false;
  // The second pair goes on until the first has finished, or for far longer than that should take.
  constexpr Index kMostPhases = 50'000'000;
  std::array<bool, 2> goes_on{true, true};
  Index second_pairs_phases = 0;
  team.run_in_phases(4, 2, [&](int task, Index phase) {
    if (task < 2) {
      if (task == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (phase == 5) first_pair_has_finished = true;
      return phase < 5;
    }
    if (task == 2) {
      goes_on[(phase + 1) % 2] = !first_pair_has_finished && phase < kMostPhases;
      second_pairs_phases = phase;
    }
    return goes_on[phase % 2];
  });
  EXPECT_LT(second_pairs_phases, kMostPhases);
}

TEST(Team, PhasesEndThoughNoOtherThreadComes) {
  Team::borrow(
      6, [](const std::function<void(int)>& body) { body(0); },
      [](Team& team) { expect_phases_keep_order(team, -1); });
}

TEST(Team, WaitsForASlowTask) {
  Team team(2);
  bool finished = false;
  run_on_worker(team, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    finished = true;
  });
  EXPECT_TRUE(finished);
}

TEST(Team, WorksOnBorrowedThreadsAndReturnsThemAfterAFailure) {
  std::thread::id lent, used;
  const ParallelRegion region = [&](const std::function<void(int)>& body) {
    const std::jthread other(body, 1);
    lent = other.get_id();
    body(0);
  };
  const auto work = [&](Team& team) {
    run_on_worker(team, [&] { used = std::this_thread::get_id(); });
    throw std::range_error("after the work");
  };
  EXPECT_THROW(Team::borrow(2, region, work), std::range_error);
  EXPECT_EQ(used, lent);
}

TEST(Team, LeavesSignalsToTheDriver) {
  const auto blocks_interrupts = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    return sigismember(&blocked, SIGINT) == 1;
  };
  Team team(2);
  bool worker_blocks = false;
  run_on_worker(team, [&] { worker_blocks = blocks_interrupts(); });
  EXPECT_TRUE(worker_blocks);
  EXPECT_FALSE(blocks_interrupts());
}

}  // namespace
}  // namespace cairnn::cpu
