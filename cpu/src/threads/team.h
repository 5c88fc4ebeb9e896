#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "base/matrix.h"
#include "cairnn/cpu/rnn.h"
#include "threads/homes.h"

namespace cairnn::cpu {

/// The elements of light work that repay handing them to another thread.
constexpr Index kLeastElements = 16 * 1024;

/// Persistent threads for fork-join work, driven by one thread, which also works.
///
/// Task k is offered to thread k, whose cache then keeps that task's data from call to call. The
/// driver takes back any task that has not been started when its own is done. So nothing waits for
/// a thread that is asleep or has lost its core, and tasks must not wait for each other.
class Team {
 public:
  /// `size` counts the driver. The other threads block all signals.
  explicit Team(int size);
  ~Team();

  /// Calls work(team) on this thread, with a team of the threads that `region` lends, or else of
  /// new ones. They stay for the whole call, so a meeting costs the same whoever owns them.
  static void borrow(int size, const ParallelRegion& region,
                     const std::function<void(Team&)>& work);

  int size() const { return size_; }
  Homes& homes() { return homes_; }

  /// How many tasks `work` deserves, if one is not worth less than `least`.
  int tasks_for(Index work, Index least) const {
    return static_cast<int>(std::clamp<Index>(work / least, 1, size_));
  }

  /// Calls task(0) ... task(tasks - 1), with denormals flushed to zero, and returns when all are
  /// done. `tasks` is from 1 to size(). A task must not throw, and only a lone one may call run.
  template <class Task>
  void run(int tasks, const Task& task) {
    dispatch(tasks,
             {[](const void* erased, int k) { (*static_cast<const Task*>(erased))(k); }, &task});
  }

  /// Calls work(task, 0), work(task, 1) and so on, until that returns false. Each `partners`
  /// neighbouring tasks have equally many phases, and none starts one until all have ended the
  /// last.
  template <class Work>
  void run_in_phases(int tasks, int partners, const Work& work) {
    dispatch_phases(tasks, partners,
                    {[](const void* erased, int k, Index phase) -> bool {
                       return (*static_cast<const Work*>(erased))(k, phase);
                     },
                     &work});
  }

  /// Calls task(range) on shares of [0, count) that are not much smaller than `least`, and are cut
  /// at multiples of `grain`.
  template <class Task>
  void for_shares(Index count, Index least, Index grain, const Task& task) {
    const int tasks = tasks_for(count, std::max(least, grain));
    run(tasks, [&](int k) { task(share(count, tasks, k, grain)); });
  }

  /// The sum of term(range) over shares of [0, count), added in a fixed order.
  template <class Term>
  double sum_shares(Index count, Index least, Index grain, const Term& term) {
    const int tasks = tasks_for(count, std::max(least, grain));
    run(tasks, [&](int k) { partial_sums_[k] = term(share(count, tasks, k, grain)); });
    double sum = 0;
    for (int k = 0; k < tasks; ++k) sum += partial_sums_[k];
    return sum;
  }

 private:
  struct Job {
    void (*call)(const void* task, int k) = nullptr;
    const void* task = nullptr;
  };
  struct PhasedJob {
    bool (*call)(const void* work, int k, Index phase);
    const void* work;
  };
  struct Mailbox;
  struct Progress;
  class ProcessorMap;

  struct WithoutThreads {};

  Team(int size, WithoutThreads /*unused*/);
  void dispatch(int tasks, Job job);
  void dispatch_phases(int tasks, int partners, PhasedJob job);
  void take_phases(int k, int partners, PhasedJob job, int turns_for_absent);
  void serve(int k);
  void stop();

  int size_;
  std::unique_ptr<Mailbox[]> mailboxes_;
  std::unique_ptr<Progress[]> progress_;  ///< each task's, and then whether one has left the round
  std::unique_ptr<ProcessorMap> processors_;
  std::vector<double> partial_sums_;
  Homes homes_;
  std::vector<std::thread> threads_;
};

}  // namespace cairnn::cpu
