#pragma once

// Stream ordering. A call only queues work, and no stream waits for CUDA's default one. So work on
// two streams is unordered, unless an event or follow() orders it.
//
// Invariant: memory outlives the work that uses it. An upload copies its source at once, and
// freeing memory or a stream first waits for every stream of the GPU.

#include <array>
#include <functional>
#include <memory>

#include "cairnn/core/stream.h"
#include "runtime/gpu.h"
#include "runtime/status.h"

namespace cairnn::cuda {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(Gpu& gpu, unsigned flags = cudaEventDisableTiming);
  void synchronize() override { gpu_.wait(handle()); }
  cudaEvent_t handle() const { return handle_.get(); }

 private:
  Gpu& gpu_;
  Owned<cudaEvent_t, cudaEventDestroy> handle_;
};

class CudaStream final : public Stream {
 public:
  enum class Priority { normal, high };

  explicit CudaStream(Gpu& gpu, Priority priority = Priority::normal);
  ~CudaStream() override;

  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void zero(void* device, std::size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override { gpu_.wait(handle_.get()); }
  void* native() override { return handle(); }

  /// It also makes the stream's GPU current, as a launch needs.
  cudaStream_t handle() const;
  bool is_idle() const noexcept { return cudaStreamQuery(handle_.get()) == cudaSuccess; }
  /// Later work waits for all that `earlier` holds now. Unlike a wait for an event, this may be
  /// captured: it takes a stream into the capture, whose own stream must follow it in the end.
  void follow(CudaStream& earlier);
  /// As Device::capture, but a failure throws DeviceError.
  std::unique_ptr<Graph> capture(const std::function<void()>& work);

 private:
  static constexpr std::size_t kSegments = 4;
  static constexpr std::size_t kSegmentBytes = 1 << 20;

  void next_segment();

  Gpu& gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> handle_;
  CudaEvent fence_;

  // Uploads pass through a ring of pinned segments, each with an event that says it was read.
  Memory ring_;
  std::array<std::unique_ptr<CudaEvent>, kSegments> segment_read_;
  std::size_t segment_ = 0;
  std::size_t segment_used_ = 0;
};

}  // namespace cairnn::cuda
