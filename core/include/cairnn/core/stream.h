#pragma once

#include <cstddef>

namespace cairnn {

/// A point in a stream's work. An event that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;
  /// Blocks until the latest record is reached. Any thread may call it, even during a capture.
  virtual void synchronize() = 0;
};

/// A queue of work that runs in order. A GPU's calls return at once; the CPU's return when done.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Host to device. `host` may be any memory, and is free for reuse on return. Small uploads do
  /// not wait for earlier work. It cannot be captured.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  /// Device to host. The bytes are there once the stream is synchronized or a later event is
  /// reached. The call may block unless `host` is from Device::allocate_host.
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  /// Device to device; the ranges do not overlap.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void zero(void* device, std::size_t bytes) = 0;

  virtual void record(Event& event) = 0;
  /// Holds later work back until the event's latest record is reached, without blocking the host.
  virtual void wait(Event& event) = 0;
  virtual void synchronize() = 0;

  /// The cudaStream_t to launch one's own kernels on; null on the CPU.
  virtual void* native() = 0;
};

/// Work captured from the compute stream, with the addresses and arguments that it had then.
class Graph {
 public:
  virtual ~Graph() = default;
  /// Queues the work again on the compute stream.
  virtual void launch() = 0;
};

}  // namespace cairnn
