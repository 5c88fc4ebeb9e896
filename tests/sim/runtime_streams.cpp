// The CUDA runtime's streams, events and graphs.

#include <chrono>
#include <optional>

#include "sim/machine.h"

using cairnn::sim::LockedMachine;
using cairnn::sim::Point;
using cairnn::sim::Queue;
using cairnn::sim::settings;
using cairnn::sim::Work;

struct CUevent_st {
  int device = cairnn::sim::current_device();
  Point point;
  bool captured = false;
  std::optional<std::chrono::steady_clock::time_point> first_asked;
};

struct CUgraph_st {
  std::vector<Work> work;
};

struct CUgraphExec_st {
  std::vector<Work> work;
};

namespace {

template <class Query>
cudaError_t wait_while_not_ready(const Query& query) {
  for (;; cairnn::sim::pause_briefly()) {
    const cudaError_t status = query();
    if (status != cudaErrorNotReady) return status;
  }
}

// If the checkpoint writer ran a copy as soon as it waited for it, no later step could tear it.
bool is_held_back(CUevent_st& event, const Point& point) {
  if (point.queue->driver == std::this_thread::get_id()) return false;
  const auto now = std::chrono::steady_clock::now();
  if (!event.first_asked) event.first_asked = now;
  return now - *event.first_asked < std::chrono::milliseconds(settings().hold_ms);
}

cudaError_t query_event(CUevent_st& event, const Point& point) {
  const LockedMachine machine;
  cairnn::sim::require(event.device == cairnn::sim::current_device(),
                       "a thread waits for an event without selecting its GPU");
  if (event.captured) return cudaErrorCapturedEvent;
  if (point.reached()) return cudaSuccess;
  return !is_held_back(event, point) && machine->advance(point) ? cudaSuccess : cudaErrorNotReady;
}

Point latest_record(const CUevent_st& event) {
  const LockedMachine machine;
  return event.point;
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int flags,
                                         int /*priority*/) {
  cairnn::sim::require(flags == cudaStreamNonBlocking, "only non-blocking streams are simulated");
  *pStream = LockedMachine()->make_stream(cairnn::sim::current_device());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  LockedMachine()->destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const LockedMachine machine;
  if (machine->queue(stream).capturing && machine->break_captures()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  return machine->advance(machine->end_of(stream)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return wait_while_not_ready([stream] { return cudaStreamQuery(stream); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const LockedMachine machine;
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const LockedMachine machine;
  const Queue& queue = machine->queue(stream);
  if (queue.device != event->device) return cudaErrorInvalidResourceHandle;
  event->captured = queue.capturing;
  event->point = machine->end_of(stream);
  event->first_asked.reset();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return query_event(*event, latest_record(*event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Point point = latest_record(*event);
  return wait_while_not_ready([&] { return query_event(*event, point); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  const LockedMachine machine;
  if (event->captured || machine->queue(stream).capturing) {
    machine->break_captures();
    return cudaErrorStreamCaptureIsolation;
  }
  return machine->submit_wait(stream, event->point);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const LockedMachine machine;
  cairnn::sim::require(mode == cudaStreamCaptureModeRelaxed,
                       "in this capture mode, a wait for an event would break the capture");
  Queue& queue = machine->queue(stream);
  if (queue.capturing) return cudaErrorIllegalState;
  queue.capturing = true;
  queue.capture_broken = false;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const LockedMachine machine;
  Queue& queue = machine->queue(stream);
  if (!queue.capturing) return cudaErrorIllegalState;
  queue.capturing = false;
  const bool whole = !queue.capture_broken && settings().fault != cairnn::sim::Fault::no_capture;
  *pGraph = whole ? new CUgraph_st{queue.captured} : nullptr;
  queue.captured.clear();
  return whole ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *pGraphExec = new CUgraphExec_st{graph->work};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const LockedMachine machine;
  if (machine->queue(stream).capturing && machine->break_captures()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  machine->submit(stream, "graph", [] {});
  for (const Work& work : graphExec->work) machine->submit(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}
