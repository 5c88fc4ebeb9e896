#pragma once

#include <cuda_runtime_api.h>

#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "cairnn/core/device.h"
#include "runtime/backoff.h"

namespace cairnn::cuda {

/// Watches what can leave a GPU's work stuck for ever: other replicas. It throws ReplicaError,
/// having released that work, if a wait this long is hopeless.
using PeerMonitor = std::function<void(Seconds waited)>;

/// One GPU: its memory, and every way of waiting for it.
class Gpu {
 public:
  explicit Gpu(int index);

  int index() const { return index_; }
  const cudaDeviceProp& properties() const { return properties_; }
  /// Makes it the calling thread's current device.
  void bind() const;

  Memory allocate(std::size_t bytes);
  Memory allocate_host(std::size_t bytes);

  /// Any thread may wait. Once a monitor has thrown, all waits throw, since the results are void.
  void wait(cudaEvent_t event);
  void wait(cudaStream_t stream);
  void set_monitor(PeerMonitor monitor);

  /// Freeing memory waits for the streams that are listed here.
  void add_stream(cudaStream_t stream) { streams_.push_back(stream); }
  void remove_stream(cudaStream_t stream) { std::erase(streams_, stream); }
  /// Waits for them all, for the sake of destructors. A failure is left for the next call to find.
  void wait_for_streams() noexcept;

  void set_capturing(bool capturing) { capturing_ = capturing; }
  /// For calls that a graph would silently leave out.
  void refuse_in_capture(const char* what) const;

 private:
  bool is_done(cudaError_t status, Seconds waited);

  int index_;
  cudaDeviceProp properties_{};
  std::vector<cudaStream_t> streams_;
  bool capturing_ = false;

  std::mutex monitor_mutex_;
  PeerMonitor monitor_;
  std::exception_ptr failure_;
};

}  // namespace cairnn::cuda
