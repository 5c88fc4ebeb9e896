#pragma once

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <future>
#include <stop_token>
#include <thread>

namespace cairnn::ckpt {

using Duration = std::chrono::duration<double>;

inline constexpr Duration kBetweenPolls{0.1};
inline constexpr Duration kForEver = Duration::max();

/// Work on a thread of its own. A call to a network disk may never return, so a thread that does
/// not heed its stop token is left behind. The work must therefore own all that it uses.
template <typename Result>
class Errand {
 public:
  /// `work` takes a std::stop_token.
  template <typename Work>
  explicit Errand(Work work) {
    std::packaged_task<Result(std::stop_token)> task(std::move(work));
    result_ = task.get_future();
    // The program's signals are for its own threads.
    sigset_t signals;
    sigset_t previous;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, &previous);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &previous, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    thread_ = std::jthread(std::move(task));
  }

  ~Errand() {
    constexpr Duration kTimeToStop{5};
    thread_.request_stop();
    if (result_.valid() && !ends_within(kTimeToStop)) thread_.detach();
  }
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;

  /// Meanwhile it calls `poll`, which may throw.
  bool ends_within(Duration time, const std::function<void()>& poll = {}) const {
    const auto start = std::chrono::steady_clock::now();
    while (result_.wait_for(kBetweenPolls) != std::future_status::ready) {
      if (std::chrono::steady_clock::now() - start > time) return false;
      if (poll) poll();
    }
    return true;
  }
  /// Once only.
  Result take() { return result_.get(); }

 private:
  std::future<Result> result_;
  std::jthread thread_;
};

}  // namespace cairnn::ckpt
