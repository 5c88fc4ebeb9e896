// Runs a kernel's threads as fibers. Each warp runs as far as it can before the next starts, so
// code that lacks a barrier reads stale values, in one order of the warps or the other.

#include "sim/threads.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <span>

#include "sim/block_limits.h"
#include "sim/machine.h"

// The linker's bounds of all __shared__ variables; null if there are none.
extern "C" {
[[gnu::weak]] extern char shared_begin[] asm("__start_simulated_shared");
[[gnu::weak]] extern char shared_end[] asm("__stop_simulated_shared");
}

namespace cairnn::sim {

ThreadPlace thread_place;

namespace {

constexpr unsigned kLanes = 32;

enum class ThreadState { ready, at_warp, at_block, done };

struct GpuThread {
  uint3 index{};
  ThreadState state = ThreadState::ready;
  int line = 0;
  std::uint64_t value = 0;
  boost::context::fiber fiber;
};

uint3 unflatten(std::uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

std::uint64_t volume(dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }

class KernelRunner {
 public:
  void run(dim3 grid, dim3 block, std::size_t shared_bytes, const std::function<void()>& body) {
    DynamicShared shared(shared_bytes);
    body_ = &body;
    reverse_ = settings().reverse;
    thread_place.grid_size = grid;
    thread_place.block_size = block;
    threads_.resize(volume(block));
    for (std::size_t i = 0; i < threads_.size(); ++i) threads_[i].index = unflatten(i, block);
    for (std::uint64_t i = 0; i < volume(grid); ++i) {
      thread_place.block = unflatten(in_order(i, volume(grid)), grid);
      thread_place.dynamic_shared = shared.start_block();
      run_block();
      shared.end_block();
    }
  }

  void stop(ThreadState state, int line, std::uint64_t value) {
    running_->state = state;
    running_->line = line;
    running_->value = value;
    scheduler_ = std::move(scheduler_).resume();
  }

  bool block_vote() const { return block_vote_; }
  const std::uint64_t* warp_values() const { return warp_values_.data(); }

 private:
  std::uint64_t in_order(std::uint64_t i, std::uint64_t count) const {
    return reverse_ ? count - 1 - i : i;
  }

  static bool stopped_together(std::span<const GpuThread> threads) {
    return std::all_of(threads.begin(), threads.end(), [&](const GpuThread& thread) {
      return thread.state == threads[0].state && thread.line == threads[0].line;
    });
  }

  void run_block() {
    std::fill(shared_begin, shared_end, static_cast<char>(0xff));
    const std::size_t warps = (threads_.size() + kLanes - 1) / kLanes;
    do {
      for (std::size_t i = 0; i < warps; ++i) {
        const auto rest = std::span(threads_).subspan(in_order(i, warps) * kLanes);
        run_warp(rest.first(std::min<std::size_t>(rest.size(), kLanes)));
      }
      require(stopped_together(threads_), "only part of a block reached __syncthreads");
      block_vote_ = std::any_of(threads_.begin(), threads_.end(),
                                [](const GpuThread& thread) { return thread.value != 0; });
    } while (threads_[0].state != ThreadState::done);
  }

  void run_warp(std::span<GpuThread> warp) {
    warp_ = warp;
    for (;;) {
      for (turn_ = 0; turn_ < warp.size(); ++turn_) resume();
      require(stopped_together(warp), "only part of a warp reached a shuffle or __syncthreads");
      if (warp[0].state != ThreadState::at_warp) return;
      require(warp.size() == kLanes, "a shuffle names lanes that do not exist");
      for (std::size_t lane = 0; lane < kLanes; ++lane) warp_values_[lane] = warp[lane].value;
    }
  }

  void start_turn() {
    thread_place.lane = in_order(turn_, warp_.size());
    running_ = &warp_[thread_place.lane];
    thread_place.thread = running_->index;
  }

  void resume() {
    start_turn();
    boost::context::fiber fiber = running_->fiber ? std::move(running_->fiber) : take_fiber();
    fiber = std::move(fiber).resume();
    (running_->state == ThreadState::done ? idle_.emplace_back() : running_->fiber) =
        std::move(fiber);
  }

  // Switching fibers costs more than most threads do, so one that has not started takes this one
  // over.
  void end_thread() {
    const std::size_t next = turn_ + 1;
    if (next == warp_.size() || warp_[in_order(next, warp_.size())].fiber) {
      return stop(ThreadState::done, 0, 0);
    }
    *running_ = {.index = running_->index, .state = ThreadState::done};
    turn_ = next;
    start_turn();
  }

  // A fiber never ends, but serves one thread after another.
  boost::context::fiber take_fiber() {
    if (!idle_.empty()) {
      boost::context::fiber fiber = std::move(idle_.back());
      idle_.pop_back();
      return fiber;
    }
    // Unequal sizes keep the tops of the stacks out of each other's cache sets.
    const std::size_t bytes = (std::size_t{256} << 10) + 256 * (made_++ % 64);
    return {std::allocator_arg, boost::context::fixedsize_stack(bytes),
            [this](boost::context::fiber&& caller) -> boost::context::fiber {
              scheduler_ = std::move(caller);
              for (;;) {
                (*body_)();
                end_thread();
              }
            }};
  }

  const std::function<void()>* body_ = nullptr;
  bool reverse_ = false;
  std::vector<GpuThread> threads_;
  std::span<GpuThread> warp_;
  std::size_t turn_ = 0;  ///< of the running thread, in its warp
  GpuThread* running_ = nullptr;
  boost::context::fiber scheduler_;
  std::vector<boost::context::fiber> idle_;
  std::size_t made_ = 0;
  std::array<std::uint64_t, kLanes> warp_values_{};
  bool block_vote_ = false;
};

// The machine's lock guards it.
KernelRunner& kernel_runner() {
  static auto* const runner = new KernelRunner;
  return *runner;
}

}  // namespace

cudaError_t submit_kernel(const void* kernel, const cudaLaunchConfig_t& config,
                          std::function<void()> body) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  require(config.numAttrs == 0, "launch attributes are not simulated");
  if (volume(grid) == 0 || volume(block) == 0 || volume(block) > 1024 || block.z > 64 ||
      grid.x > 0x7fffffffU || grid.y > 65535 || grid.z > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  if (const cudaError_t status = check_room_for_block(kernel, config)) return status;
  const std::size_t shared_bytes = config.dynamicSmemBytes;
  // Only the resident kernels have dynamic shared memory.
  if (shared_bytes > 0 && settings().fault == Fault::no_resident) {
    return cudaErrorLaunchOutOfResources;
  }
  const double resident =
      settings().fault == Fault::slow_resident ? kSlowDuration : kResidentDuration;
  return LockedMachine()->submit(
      config.stream, "kernel",
      [=, body = std::move(body)] { kernel_runner().run(grid, block, shared_bytes, body); },
      shared_bytes > 0 ? resident : 1);
}

// Types say nothing of a struct's members, so any word that is a mapped address counts.
void refuse_host_pointers(const void* argument, std::size_t bytes) {
  constexpr std::uintptr_t kLowestMapping = std::uintptr_t{1} << 44;
  constexpr std::uintptr_t kPage = 4096;
  const LockedMachine machine;
  for (std::size_t offset = 0; offset + sizeof(void*) <= bytes; offset += sizeof(void*)) {
    std::uintptr_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(argument) + offset, sizeof(word));
    if (word < kLowestMapping || machine->memory().owns(reinterpret_cast<void*>(word))) continue;
    unsigned char resident = 0;
    require(mincore(reinterpret_cast<void*>(word / kPage * kPage), 1, &resident) != 0,
            "a kernel was given a pointer to host memory");
  }
}

bool meet_block(int line, bool vote) {
  kernel_runner().stop(ThreadState::at_block, line, vote ? 1 : 0);
  return kernel_runner().block_vote();
}

const std::uint64_t* meet_warp(int line, unsigned mask, std::uint64_t value) {
  require(mask == 0xffffffffU, "only whole warps are simulated");
  kernel_runner().stop(ThreadState::at_warp, line, value);
  return kernel_runner().warp_values();
}

}  // namespace cairnn::sim
