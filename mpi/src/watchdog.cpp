#include "watchdog.h"

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "cairnn/core/launcher_notes.h"

namespace cairnn::mpi {

void Watchdog::watch(const std::stop_token& stop) const {
  constexpr std::chrono::duration<double> kTick(0.5);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  std::uint64_t watched = 0;
  // Ticks are counted, and no clock is read, so a suspension of this process counts as one.
  double seconds = 0;
  while (!never.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
    const Limit* limit = running_.load(std::memory_order_acquire);
    const std::uint64_t current = calls_.load(std::memory_order_relaxed);
    seconds = current == watched ? seconds + kTick.count() : 0;
    watched = current;
    if (limit == nullptr || seconds < limit->seconds) continue;
    std::fprintf(stderr, "error: %s\n", limit->message.c_str());
    tell_launcher(Ending::lost_touch);
    std::_Exit(1);
  }
}

}  // namespace cairnn::mpi
