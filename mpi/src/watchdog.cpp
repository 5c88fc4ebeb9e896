#include "watchdog.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace cairnn::mpi {

Watchdog::Watchdog(double seconds, std::string message)
    : thread_([seconds, message = std::move(message)](const std::stop_token& stop) {
        constexpr double kLongest = 1e8;  // keeps an infinite deadline within the clock's range
        std::mutex mutex;
        std::unique_lock lock(mutex);
        const std::chrono::duration<double> limit(std::min(seconds, kLongest));
        std::condition_variable_any().wait_for(lock, stop, limit, [] { return false; });
        if (stop.stop_requested()) return;
        std::fprintf(stderr, "error: %s\n", message.c_str());
        std::_Exit(1);
      }) {}

}  // namespace cairnn::mpi
