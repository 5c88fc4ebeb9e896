#include "sim/machine.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>

namespace cairnn::sim {
namespace {

void trace_work(const char* event, const Queue& queue, const Work& work) {
  if (!settings().trace.empty()) trace(event + (' ' + queue.name) + ' ' + work.name);
}

Point end_point(const std::shared_ptr<Queue>& queue) {
  return {queue, queue->finished + queue->pending.size(), queue->end_time};
}

}  // namespace

void trace(const std::string& line) {
  if (!settings().trace.empty()) std::ofstream(settings().trace, std::ios::app) << line << '\n';
}

LockedMachine::LockedMachine() {
  // Never destroyed, since a static object may free device memory at exit.
  static auto* const mutex = new std::recursive_mutex;
  static auto* const machine = new Machine;
  lock_ = std::unique_lock(*mutex);
  machine_ = machine;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

cudaStream_t Machine::make_stream(int device, bool high_priority) {
  constexpr std::array kNames = {"compute", "copy"};
  const auto earlier = static_cast<std::size_t>(std::count_if(
      queues_.begin(), queues_.end(), [&](const auto& other) { return other->device == device; }));
  queues_.push_back(std::make_shared<Queue>());
  queues_.back()->device = device;
  queues_.back()->name = earlier < kNames.size() ? kNames[earlier] : "other";
  if (high_priority) queues_.back()->name = "exchange";
  return reinterpret_cast<cudaStream_t>(queues_.back().get());
}

void Machine::destroy_stream(cudaStream_t stream) {
  const Point end = end_of(stream);
  require(advance(end), "a stream was destroyed in the middle of an exchange");
  std::erase(queues_, end.queue);
}

const std::shared_ptr<Queue>& Machine::find(cudaStream_t stream) {
  for (const auto& queue : queues_) {
    if (queue.get() == reinterpret_cast<Queue*>(stream)) return queue;
  }
  violation("work for the default stream or a destroyed one, which nothing orders with ours");
}

Point Machine::end_of(cudaStream_t stream) { return end_point(find(stream)); }

bool Machine::break_captures() {
  bool any = false;
  for (const auto& queue : queues_) {
    if (queue->capture) any = queue->capture->broken = true;
  }
  return any;
}

void Machine::end_capture(Capture& capture) {
  capture.ended = true;
  for (const auto& queue : queues_) {
    if (queue->capture.get() != &capture) continue;
    queue->capture.reset();
    queue->began_capture = false;
    queue->frontier.clear();
  }
}

cudaError_t Machine::submit(cudaStream_t stream, Work work) {
  Queue& target = queue(stream);
  require(target.device == current_device(), "work for a stream whose GPU is not the current one");
  if (target.capture) {
    if (target.capture->broken) return cudaErrorStreamCaptureInvalidated;
    target.capture->add(std::move(work), target.frontier);
    return cudaSuccess;
  }
  target.end_time += work.duration;
  trace_work("queue", target, work);
  target.pending.push_back(std::move(work));
  if (settings().schedule == "eager" || settings().schedule == target.name) advance(end_of(stream));
  return cudaSuccess;
}

cudaError_t Machine::submit(cudaStream_t stream, std::string name, std::function<void()> run,
                            double duration) {
  return submit(stream, {std::move(name),
                         [run = std::move(run)] {
                           run();
                           return true;
                         },
                         duration});
}

cudaError_t Machine::submit_wait(cudaStream_t stream, const Point& point) {
  const double duration = std::max(0.0, point.time - queue(stream).end_time);
  return submit(stream, {"wait", [this, point] { return run_until(point); }, duration});
}

bool Machine::advance(const Point& point) {
  const bool reached = run_until(point);
  memory_.close();
  return reached;
}

bool Machine::run_until(const Point& point) {
  while (!point.reached()) {
    Queue& running = *point.queue;
    memory_.open();
    if (!running.pending.front().run()) return false;
    trace_work("run", running, running.pending.front());
    running.pending.pop_front();
    ++running.finished;
  }
  return true;
}

}  // namespace cairnn::sim
