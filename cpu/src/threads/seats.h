#pragma once

#include <atomic>
#include <chrono>
#include <vector>

namespace cairnn::cpu {

/// The processors that a team's threads were last seen on.
///
/// Linux often wakes a thread on its waker's processor, and can leave the two there for seconds
/// while another is idle. Pinning would cure that, but would collide with other processes. So a
/// thread that finds itself beside a team-mate moves once, and stays free to be moved again.
class Seats {
 public:
  explicit Seats(int threads) : seats_(threads) {}

  /// Thread k calls this to record where it is, which is also the result.
  int note(int k);
  /// The same, but it then leaves a processor that an earlier thread is on, if one is free.
  void spread(int k);

 private:
  struct Seat {
    std::atomic<int> processor = -1;
    std::chrono::steady_clock::time_point next_move;
  };

  std::vector<Seat> seats_;
};

}  // namespace cairnn::cpu
