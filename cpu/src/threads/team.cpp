// Each worker has a mailbox, whose state is all that it shares with the driver:
//
//   kEmpty -> kOffered -> kTaken -> kEmpty    the worker runs the task
//             kOffered -> kEmpty              the driver takes it back
//                         kTaken -> kAwaited  the driver sleeps until the worker is done
//
// Invariant: only a compare-and-swap leaves kOffered, so a task runs exactly once, and every
// mailbox is kEmpty again when dispatch returns.
//
// Tasks that run in phases meet by reading each other's progress, which is one trip between cores
// where a dispatch takes four. A task waits only for a partner that is running. Otherwise it
// returns, and so do all others, and the driver dispatches them again, until they have finished.

#include "threads/team.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <limits>
#include <string>
#include <system_error>

#include "cairnn/core/error.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace cairnn::cpu {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kFlushBits = 0x8040;  // flush-to-zero and denormals-are-zero
std::uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
void relax() { _mm_pause(); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushBits = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
void relax() { asm volatile("isb"); }
#else
constexpr std::uint64_t kFlushBits = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t /*mode*/) {}
void relax() {}
#endif

/// Vanishing gradients reach the denormal range, where arithmetic is a hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals() { set_float_mode(before_ | kFlushBits); }
  ~FlushDenormals() { set_float_mode(before_); }

 private:
  std::uint64_t before_ = float_mode();
};

/// Threads inherit the mask that is in force when they start.
class BlockSignals {
 public:
  BlockSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// std::atomic::wait would yield the core several times before it slept.
void sleep_while(std::atomic<int>& word, int value) {
  while (word.load() == value) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr);
}
void wake(std::atomic<int>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1); }

/// Spins for about as long as sleeping and waking would take. Returns whether `ready` came true.
template <class Ready>
bool spin_until(const Ready& ready) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kPatience(100);
  Clock::time_point deadline;
  for (int turn = 1; !ready(); ++turn) {
    relax();
    if (turn == 64) deadline = Clock::now() + kPatience;
    if (turn % 64 == 0 && Clock::now() > deadline) return false;
  }
  return true;
}

enum MailState : int { kEmpty, kOffered, kTaken, kAwaited, kClosed };

}  // namespace

/// The processors that a team's threads were last seen on.
///
/// Linux often wakes a thread on its waker's processor, and can leave the two there for seconds
/// while another is idle. Pinning would cure that, but would collide with other processes. So a
/// thread that finds itself beside a team-mate moves once, and stays free to be moved again.
class Team::ProcessorMap {
 public:
  explicit ProcessorMap(int threads) : entries_(threads) {}

  /// Thread k calls this to record where it is, which is also the result.
  int record(int k) {
    const int here = sched_getcpu();
    // Writing only changes lets every core keep the map in its cache.
    if (entries_[k].processor != here) entries_[k].processor = here;
    return here;
  }

  /// The same, but it then leaves a processor that an earlier thread is on, if one is free.
  void spread(int k) {
    const int here = record(k);
    const auto is_here = [here](const Entry& entry) { return entry.processor == here; };
    if (std::none_of(entries_.begin(), entries_.begin() + k, is_here)) return;

    // On a crowded machine the scheduler may have its reasons, so it is not contradicted often.
    const auto now = std::chrono::steady_clock::now();
    if (now < entries_[k].next_move) return;
    entries_[k].next_move = now + std::chrono::milliseconds(5);

    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
    cpu_set_t vacant = allowed;
    for (const Entry& entry : entries_) {
      if (const int taken = entry.processor; taken >= 0) CPU_CLR(taken, &vacant);
    }
    if (CPU_COUNT(&vacant) == 0 || sched_setaffinity(0, sizeof(vacant), &vacant) != 0) return;
    sched_setaffinity(0, sizeof(allowed), &allowed);
    record(k);
  }

 private:
  struct Entry {
    std::atomic<int> processor = -1;
    std::chrono::steady_clock::time_point next_move;
  };

  std::vector<Entry> entries_;
};

/// Two cache lines, as processors fetch them in pairs.
struct alignas(128) Team::Mailbox {
  std::atomic<int> state = kEmpty;
  std::atomic<int> asleep = 0;
  Job job;

  bool change(int from, int to) { return state.compare_exchange_strong(from, to); }
  void rouse() {
    if (asleep.exchange(0) != 0) wake(asleep);
  }
};

/// Twice the phases that a task has ended, plus 1 while it is running.
struct alignas(128) Team::Progress {
  static constexpr Index kFinished = std::numeric_limits<Index>::max() / 2;

  std::atomic<Index> word = 0;
};

Team::Team(int size, WithoutThreads /*unused*/)
    : size_(size),
      mailboxes_(std::make_unique<Mailbox[]>(size)),
      progress_(std::make_unique<Progress[]>(size + 1)),
      processors_(std::make_unique<ProcessorMap>(size)),
      partial_sums_(size) {}

Team::Team(int size) : Team(size, WithoutThreads{}) {
  if (size == 1) return;
  threads_.reserve(size);
  const BlockSignals blocked;
  try {
    for (int k = 1; k < size; ++k) threads_.emplace_back([this, k] { serve(k); });
  } catch (const std::system_error& error) {
    throw DeviceError("cpu: cannot start " + std::to_string(size) + " threads (" + error.what() +
                      "); ask for fewer");
  }
}

Team::~Team() { stop(); }

void Team::borrow(int size, const ParallelRegion& region, const std::function<void(Team&)>& work) {
  if (size == 1 || !region) {
    Team own(size);
    return work(own);
  }
  Team team(size, WithoutThreads{});
  std::exception_ptr failure;
  region([&](int k) {
    if (k >= size) return;
    if (k > 0) return team.serve(k);
    try {
      work(team);
    } catch (...) {
      failure = std::current_exception();
    }
    team.stop();
  });
  if (failure) std::rethrow_exception(failure);
}

void Team::stop() {
  for (int k = 1; k < size_; ++k) {
    mailboxes_[k].state = kClosed;
    mailboxes_[k].rouse();
  }
  for (std::thread& thread : threads_) thread.join();
}

void Team::dispatch(int tasks, Job job) {
  const FlushDenormals flushed;
  if (tasks > 1) processors_->record(0);
  for (int k = 1; k < tasks; ++k) {
    mailboxes_[k].job = job;
    mailboxes_[k].state.store(kOffered, std::memory_order_release);
  }
  // Without a fence, a thread that is just falling asleep can be missed. Its task is taken back.
  for (int k = 1; k < tasks; ++k) {
    if (mailboxes_[k].asleep.load(std::memory_order_relaxed) != 0) mailboxes_[k].rouse();
  }
  job.call(job.task, 0);
  for (int k = tasks - 1; k > 0; --k) {
    Mailbox& box = mailboxes_[k];
    if (box.state == kOffered && box.change(kOffered, kEmpty)) job.call(job.task, k);
  }
  for (int k = 1; k < tasks; ++k) {
    Mailbox& box = mailboxes_[k];
    if (!spin_until([&] { return box.state == kEmpty; }) && box.change(kTaken, kAwaited)) {
      sleep_while(box.state, kAwaited);
    }
  }
}

void Team::take_phases(int k, int partners, PhasedJob job, int turns_for_absent) {
  std::atomic<Index>& mine = progress_[k].word;
  std::atomic<Index>& is_round_over = progress_[size_].word;
  Index ended = mine.load(std::memory_order_relaxed) / 2;
  // Going on without a partner would have the two take turns from then on, instead of working side
  // by side. But each round must end a phase.
  bool may_go_alone = true;
  const auto is_ready = [&](const Progress& partner) {
    bool ready = false;
    spin_until([&] {
      const Index word = partner.word.load(std::memory_order_acquire);
      const bool is_absent = word % 2 == 0 && word != 2 * Progress::kFinished;
      ready = word / 2 >= ended && (may_go_alone || !is_absent);
      return ready || (is_absent && --turns_for_absent < 0);
    });
    return ready;
  };
  const Progress* first = &progress_[k - k % partners];
  for (; ended != Progress::kFinished; may_go_alone = false) {
    mine.store(2 * ended + 1, std::memory_order_release);
    if (!may_go_alone && is_round_over.load(std::memory_order_relaxed) != 0) break;
    if (!std::all_of(first, first + partners, is_ready)) {
      is_round_over.store(1, std::memory_order_relaxed);
      break;
    }
    ended = job.call(job.work, k, ended) ? ended + 1 : Progress::kFinished;
  }
  mine.store(2 * ended, std::memory_order_release);
}

void Team::dispatch_phases(int tasks, int partners, PhasedJob job) {
  if (partners == 1) {
    return run(tasks, [job](int k) {
      for (Index phase = 0; job.call(job.work, k, phase);) ++phase;
    });
  }
  const std::span all(progress_.get(), tasks);
  for (Progress& each : all) each.word.store(0, std::memory_order_relaxed);
  const auto is_finished = [](const Progress& each) {
    return each.word.load(std::memory_order_relaxed) == 2 * Progress::kFinished;
  };
  // A thread that is awake starts within a few microseconds. Only the first round waits for that.
  constexpr int kTurnsToStart = 256;
  for (int turns = kTurnsToStart; !std::ranges::all_of(all, is_finished); turns = 0) {
    progress_[size_].word.store(0, std::memory_order_relaxed);
    run(tasks, [=, this](int k) { take_phases(k, partners, job, turns); });
  }
}

void Team::serve(int k) {
  const FlushDenormals flushed;
  Mailbox& box = mailboxes_[k];
  while (box.state != kClosed) {
    processors_->spread(k);
    if (!spin_until([&] { return box.state != kEmpty; })) {
      box.asleep = 1;
      if (box.state == kEmpty) sleep_while(box.asleep, 1);
      box.asleep = 0;
    } else if (box.change(kOffered, kTaken)) {
      box.job.call(box.job.task, k);
      if (box.state.exchange(kEmpty) == kAwaited) wake(box.state);
    }
  }
}

}  // namespace cairnn::cpu
