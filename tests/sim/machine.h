#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "sim/memory.h"
#include "sim/settings.h"

namespace cairnn::sim {

struct Work {
  std::string name;
  /// Returns false if it must wait for another process, and is then called again later.
  std::function<bool()> run;
};

/// A stream. The first three that a device makes are named compute, copy and exchange.
struct Queue {
  int device = 0;
  std::string name;
  std::thread::id driver = std::this_thread::get_id();
  std::deque<Work> pending;
  std::uint64_t finished = 0;

  bool capturing = false;
  bool capture_broken = false;
  std::vector<Work> captured;
};

/// The place in a stream after so many pieces of work. With no stream it has been reached.
struct Point {
  std::shared_ptr<Queue> queue;
  std::uint64_t position = 0;

  bool reached() const { return !queue || queue->finished >= position; }
};

/// The streams and memory of all simulated GPUs of this process. Work runs on whichever host
/// thread needs it done.
class Machine {
 public:
  DeviceMemory& memory() { return memory_; }

  cudaStream_t make_stream(int device);
  void destroy_stream(cudaStream_t stream);
  Queue& queue(cudaStream_t stream) { return *find(stream); }
  Point end_of(cudaStream_t stream);
  std::vector<Point> all_ends();
  /// Breaks the captures in progress, and says whether there were any.
  bool break_captures();

  /// Queues or captures the work.
  cudaError_t submit(cudaStream_t stream, Work work);
  cudaError_t submit(cudaStream_t stream, std::string name, std::function<void()> run);
  cudaError_t submit_wait(cudaStream_t stream, const Point& point);

  /// Runs what the point needs, and no more. Returns false if another process holds that up.
  bool advance(const Point& point);

 private:
  const std::shared_ptr<Queue>& find(cudaStream_t stream);
  bool run_until(const Point& point);

  DeviceMemory memory_;
  std::vector<std::shared_ptr<Queue>> queues_;
};

/// The one machine, locked for as long as this lives.
class LockedMachine {
 public:
  LockedMachine();
  Machine* operator->() const { return machine_; }

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  Machine* machine_;
};

/// The calling thread's GPU, as cudaSetDevice left it.
int& current_device();

/// Lets other threads and processes run, in a loop that waits for them.
void pause_briefly();

}  // namespace cairnn::sim
