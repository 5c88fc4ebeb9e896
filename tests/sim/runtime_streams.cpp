// The CUDA runtime's streams, events and graphs.

#include <chrono>
#include <optional>

#include "sim/machine.h"
#include "sim/settings.h"

using cairnn::sim::Capture;
using cairnn::sim::LockedMachine;
using cairnn::sim::Point;
using cairnn::sim::Queue;
using cairnn::sim::Replay;
using cairnn::sim::settings;
using cairnn::sim::Work;

struct CUevent_st {
  int device = cairnn::sim::current_device();
  bool timed = false;
  Point point;
  std::shared_ptr<Capture> capture;  ///< in which it was last recorded
  Capture::Frontier frontier;
  std::optional<std::chrono::steady_clock::time_point> first_asked;
};

struct CUgraph_st {
  Replay replay;
};

struct CUgraphExec_st {
  Replay replay;
};

namespace {

// If the checkpoint writer ran a copy as soon as it waited for it, no later step could tear it.
bool is_held_back(CUevent_st& event) {
  if (event.point.queue->driver == std::this_thread::get_id()) return false;
  const auto now = std::chrono::steady_clock::now();
  if (!event.first_asked) event.first_asked = now;
  return now - *event.first_asked < std::chrono::milliseconds(settings().hold_ms);
}

// This is how a stream joins a capture. No wait may cross a capture's bounds in another way.
cudaError_t wait_in_capture(Queue& queue, const CUevent_st& event) {
  if (!event.capture || event.capture->ended || (queue.capture && queue.capture != event.capture)) {
    LockedMachine()->break_captures();
    return cudaErrorStreamCaptureIsolation;
  }
  if (event.capture->broken) return cudaErrorStreamCaptureInvalidated;
  queue.capture = event.capture;
  queue.frontier.insert(event.frontier.begin(), event.frontier.end());
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int flags, int priority) {
  cairnn::sim::require(flags == cudaStreamNonBlocking, "only non-blocking streams are simulated");
  *pStream = LockedMachine()->make_stream(cairnn::sim::current_device(), priority < 0);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  LockedMachine()->destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const LockedMachine machine;
  if (machine->queue(stream).capture && machine->break_captures()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  return machine->advance(machine->end_of(stream)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  for (;; cairnn::sim::pause_briefly()) {
    const cudaError_t status = cudaStreamQuery(stream);
    if (status != cudaErrorNotReady) return status;
  }
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  cairnn::sim::require((flags & cudaEventBlockingSync) == 0,
                       "a blocking event has the GPU interrupt the host each time");
  *event = new CUevent_st{.timed = (flags & cudaEventDisableTiming) == 0};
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
  event->capture = queue.capture;
  event->frontier = queue.frontier;
  event->point = machine->end_of(stream);
  event->first_asked.reset();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const LockedMachine machine;
  cairnn::sim::require(event->device == cairnn::sim::current_device(),
                       "a thread waits for an event without selecting its GPU");
  if (event->capture) return cudaErrorCapturedEvent;
  if (event->point.reached()) return cudaSuccess;
  return !is_held_back(*event) && machine->advance(event->point) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  constexpr double kMillisecondsALaunch = 0.003;
  const LockedMachine machine;
  for (const CUevent_st* event : {start, end}) {
    if (!event->timed || !event->point.queue || event->capture)
      return cudaErrorInvalidResourceHandle;
    if (!event->point.reached()) return cudaErrorNotReady;
  }
  *ms = static_cast<float>((end->point.time - start->point.time) * kMillisecondsALaunch);
  if (settings().fault == Fault::stopped_clock) *ms = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  const LockedMachine machine;
  Queue& queue = machine->queue(stream);
  if (event->capture || queue.capture) return wait_in_capture(queue, *event);
  return machine->submit_wait(stream, event->point);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const LockedMachine machine;
  cairnn::sim::require(mode == cudaStreamCaptureModeRelaxed,
                       "in this capture mode, a wait for an event would break the capture");
  Queue& queue = machine->queue(stream);
  if (queue.capture) return cudaErrorIllegalState;
  queue.capture = std::make_shared<Capture>();
  queue.began_capture = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const LockedMachine machine;
  const Queue& queue = machine->queue(stream);
  *pGraph = nullptr;
  if (!queue.capture) return cudaErrorIllegalState;
  if (!queue.began_capture) return cudaErrorStreamCaptureUnmatched;
  const std::shared_ptr<Capture> capture = queue.capture;
  const bool joined = capture->ends_in(queue.frontier);
  machine->end_capture(*capture);
  if (capture->broken || settings().fault == cairnn::sim::Fault::no_capture) {
    return cudaErrorStreamCaptureInvalidated;
  }
  if (!joined) return cudaErrorStreamCaptureUnjoined;
  *pGraph = new CUgraph_st{capture->replay()};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *pGraphExec = new CUgraphExec_st{graph->replay};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const LockedMachine machine;
  if (machine->queue(stream).capture && machine->break_captures()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  machine->submit(
      stream, "graph", [] {}, graphExec->replay.duration);
  for (const Work& work : graphExec->replay.work) machine->submit(stream, {work.name, work.run, 0});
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
