#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

namespace cairnn::mpi {

/// Ends the process, with a message, when a call that cannot be given up takes too long.
/// It watches one call at a time, which costs that call a few stores.
class Watchdog {
 public:
  struct Limit {
    double seconds;
    std::string message;
  };

  /// `limit` must outlive the watchdog.
  template <class Function, class... Arguments>
  int call(const Limit& limit, Function function, Arguments... arguments) {
    calls_.store(calls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    running_.store(&limit, std::memory_order_release);
    const int result = function(arguments...);
    running_.store(nullptr, std::memory_order_release);
    return result;
  }

 private:
  void watch(const std::stop_token& stop) const;

  std::atomic<std::uint64_t> calls_ = 0;
  std::atomic<const Limit*> running_ = nullptr;
  std::jthread thread_{[this](const std::stop_token& stop) { watch(stop); }};
};

}  // namespace cairnn::mpi
