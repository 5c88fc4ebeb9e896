#include "runtime/stream.h"

#include <algorithm>
#include <cstring>

#include "cairnn/core/error.h"

namespace cairnn::cuda {
namespace {

using GraphDefinition = Owned<cudaGraph_t, cudaGraphDestroy>;
using ExecutableGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

class CudaGraph final : public Graph {
 public:
  CudaGraph(CudaStream& stream, ExecutableGraph graph)
      : stream_(stream), graph_(std::move(graph)) {}

  void launch() override {
    check(cudaGraphLaunch(graph_.get(), stream_.handle()), "launching a graph");
  }

 private:
  CudaStream& stream_;
  ExecutableGraph graph_;
};

cudaEvent_t handle_of(Event& event) { return static_cast<CudaEvent&>(event).handle(); }

bool is_pinned(const void* host) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, host), "asking whether memory is pinned");
  return attributes.type == cudaMemoryTypeHost;
}

}  // namespace

CudaEvent::CudaEvent(Gpu& gpu, unsigned flags) : gpu_(gpu) {
  gpu.bind();
  handle_ = create<decltype(handle_)>("making an event", cudaEventCreateWithFlags, flags);
}

CudaStream::CudaStream(Gpu& gpu, Priority priority) : gpu_(gpu), fence_(gpu) {
  gpu.bind();
  int normal = 0;
  int high = 0;
  check(cudaDeviceGetStreamPriorityRange(&normal, &high), "making a stream");
  handle_ =
      create<decltype(handle_)>("making a stream", cudaStreamCreateWithPriority,
                                cudaStreamNonBlocking, priority == Priority::high ? high : normal);
  gpu.add_stream(handle_.get());
}

CudaStream::~CudaStream() {
  gpu_.wait_for_streams();
  gpu_.remove_stream(handle_.get());
}

cudaStream_t CudaStream::handle() const {
  gpu_.bind();
  return handle_.get();
}

void CudaStream::upload(void* device, const void* host, std::size_t bytes) {
  gpu_.refuse_in_capture("an upload");
  if (!ring_) {
    for (auto& event : segment_read_) event = std::make_unique<CudaEvent>(gpu_);
    ring_ = gpu_.allocate_host(kSegments * kSegmentBytes);
  }
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t part = std::min(bytes - done, kSegmentBytes);
    if (segment_used_ + part > kSegmentBytes) next_segment();
    std::byte* staged = ring_.get() + segment_ * kSegmentBytes + segment_used_;
    std::memcpy(staged, static_cast<const std::byte*>(host) + done, part);
    check(cudaMemcpyAsync(static_cast<std::byte*>(device) + done, staged, part,
                          cudaMemcpyHostToDevice, handle()),
          "copying to the GPU");
    constexpr std::size_t kLine = 64;
    segment_used_ += (part + kLine - 1) / kLine * kLine;
    done += part;
  }
}

void CudaStream::next_segment() {
  record(*segment_read_[segment_]);
  segment_ = (segment_ + 1) % kSegments;
  segment_used_ = 0;
  segment_read_[segment_]->synchronize();
}

void CudaStream::download(void* host, const void* device, std::size_t bytes) {
  if (bytes == 0) return;
  // A copy to pageable memory would wait inside the driver, which spins and knows no deadline.
  if (!is_pinned(host)) synchronize();
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, handle()),
        "copying from the GPU");
}

void CudaStream::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, handle()),
        "copying within the GPU");
}

void CudaStream::zero(void* device, std::size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemsetAsync(device, 0, bytes, handle()), "clearing memory");
}

void CudaStream::record(Event& event) {
  gpu_.refuse_in_capture("an event");
  check(cudaEventRecord(handle_of(event), handle()), "recording an event");
}

void CudaStream::wait(Event& event) {
  gpu_.refuse_in_capture("a wait for an event");
  check(cudaStreamWaitEvent(handle(), handle_of(event), 0), "ordering two streams");
}

void CudaStream::follow(CudaStream& earlier) {
  if (&earlier == this) return;
  check(cudaEventRecord(earlier.fence_.handle(), earlier.handle()), "recording an event");
  check(cudaStreamWaitEvent(handle(), earlier.fence_.handle(), 0), "ordering two streams");
}

std::unique_ptr<Graph> CudaStream::capture(const std::function<void()>& work) {
  gpu_.refuse_in_capture("a capture");
  GraphDefinition definition;
  const auto end_capture = [&] {
    gpu_.set_capturing(false);
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(handle_.get(), &graph);
    definition.reset(graph);
    cudaGetLastError();
    return status;
  };

  // The stricter modes would forbid waiting for an earlier event, as the writer does at any time.
  check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeRelaxed), "starting a capture");
  gpu_.set_capturing(true);
  try {
    work();
  } catch (...) {
    end_capture();
    throw;
  }
  check(end_capture(), "ending a capture");
  return std::make_unique<CudaGraph>(
      *this, create<ExecutableGraph>("preparing a graph", cudaGraphInstantiateWithFlags,
                                     definition.get(), 0ULL));
}

}  // namespace cairnn::cuda
