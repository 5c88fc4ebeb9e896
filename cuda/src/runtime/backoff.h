#pragma once

// How the host waits for a GPU or for NCCL. CUDA's own ways either spin for as long as the wait
// lasts, or have the GPU interrupt the host at every event, which adds the wake-up to a training
// step. So the host polls, and naps between the polls.

#include <algorithm>
#include <chrono>
#include <thread>

namespace cairnn::cuda {

using Seconds = std::chrono::duration<double>;

/// What a late end of the wait costs.
enum class Urgency {
  none,  ///< nothing: the GPU has later work queued, as behind a training step's report
  high,  ///< the GPU stands idle until the host goes on
};

/// The nap before the next poll. Only an urgent wait spins, and only while a nap would be a large
/// part of it. Naps grow with the wait, which so ends at most an eighth late.
constexpr Seconds nap_after(Seconds waited, Urgency urgency) {
  using namespace std::chrono_literals;
  if (urgency == Urgency::high && waited < 1ms) return 0s;
  return std::clamp<Seconds>(waited / 8, 150us, 5ms);
}

/// Calls `is_done(the time waited)` until it says so.
template <class Poll>
void poll_until(Urgency urgency, const Poll& is_done) {
  const auto start = std::chrono::steady_clock::now();
  for (Seconds waited{}; !is_done(waited); waited = std::chrono::steady_clock::now() - start) {
    const Seconds nap = nap_after(waited, urgency);
    // What is awaited may be a thread of NCCL's, on this very core.
    nap == Seconds::zero() ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
  }
}

}  // namespace cairnn::cuda
