#include "threads/team.h"

#include <gtest/gtest.h>
#include <pthread.h>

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
