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

#include "sim/capture.h"
#include "sim/memory.h"
#include "sim/settings.h"

namespace cairnn::sim {

/// A stream. A device's first two are named compute and copy, and one of high priority exchange.
struct Queue {
  int device = 0;
  std::string name;
  std::thread::id driver = std::this_thread::get_id();
  std::deque<Work> pending;
  std::uint64_t finished = 0;
  double end_time = 0;  ///< of all that was submitted, as Work counts time

  std::shared_ptr<Capture> capture;  ///< the one that it takes part in
  bool began_capture = false;
  Capture::Frontier frontier;
};

/// The place in a stream after so many pieces of work. With no stream it has been reached.
struct Point {
  std::shared_ptr<Queue> queue;
  std::uint64_t position = 0;
  double time = 0;

  bool reached() const { return !queue || queue->finished >= position; }
};

/// The streams and memory of all simulated GPUs of this process. Work runs on whichever host
/// thread needs it done.
class Machine {
 public:
  DeviceMemory& memory() { return memory_; }

  cudaStream_t make_stream(int device, bool high_priority);
  void destroy_stream(cudaStream_t stream);
  Queue& queue(cudaStream_t stream) { return *find(stream); }
  Point end_of(cudaStream_t stream);
  /// Breaks the captures in progress, and says whether there were any.
  bool break_captures();
  /// Takes all its streams out of the capture.
  void end_capture(Capture& capture);

  /// Queues or captures the work.
  cudaError_t submit(cudaStream_t stream, Work work);
  cudaError_t submit(cudaStream_t stream, std::string name, std::function<void()> run,
                     double duration = 1);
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

/// Adds a line to the trace, if there is one.
void trace(const std::string& line);

/// Lets other threads and processes run, in a loop that waits for them.
void pause_briefly();

}  // namespace cairnn::sim
