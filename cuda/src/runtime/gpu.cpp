#include "runtime/gpu.h"

#include <sys/mman.h>

#include <algorithm>

#include "cairnn/core/error.h"
#include "runtime/status.h"

namespace cairnn::cuda {
namespace {

std::string mebibytes(std::size_t bytes) {
  constexpr std::size_t kMebibyte = 1 << 20;
  return std::to_string(bytes / kMebibyte + (bytes % kMebibyte != 0 ? 1 : 0)) + " MiB";
}

}  // namespace

Gpu::Gpu(int index) : index_(index) {
  check(cudaGetDeviceProperties(&properties_, index), "asking what the GPU is");
  check(cudaSetDevice(index), "opening the GPU");
}

void Gpu::bind() const {
  int current = 0;
  check(cudaGetDevice(&current), "selecting the GPU");
  if (current != index_) check(cudaSetDevice(index_), "selecting the GPU");
}

Memory Gpu::allocate(std::size_t bytes) {
  refuse_in_capture("an allocation");
  bind();
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<std::size_t>(bytes, 1));
  if (status != cudaSuccess) {
    std::string doing = "allocating " + mebibytes(bytes) + " on cuda:" + std::to_string(index_);
    std::size_t free = 0;
    std::size_t total = 0;
    if (cudaMemGetInfo(&free, &total) == cudaSuccess) {
      doing += ", where " + mebibytes(free) + " of " + mebibytes(total) + " are free";
    }
    check(status, doing.c_str());
  }
  return {static_cast<std::byte*>(data), [this](std::byte* block) {
            wait_for_streams();
            cudaFree(block);
          }};
}

// Memory from cudaHostAlloc can be a device mapping, which direct I/O refuses; ordinary pages that
// are then registered suit both.
Memory Gpu::allocate_host(std::size_t bytes) {
  refuse_in_capture("an allocation");
  bind();
  bytes = std::max<std::size_t>(bytes, 1);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cudaError_t status = cudaErrorMemoryAllocation;
  if (data != MAP_FAILED) {
    status = cudaHostRegister(data, bytes, cudaHostRegisterDefault);
    if (status != cudaSuccess) munmap(data, bytes);
  }
  if (status != cudaSuccess) {
    cudaGetLastError();
    throw DeviceError("cannot pin " + mebibytes(bytes) + " of host memory: " +
                      cudaGetErrorString(status) + ". Give the job more memory");
  }
  return {static_cast<std::byte*>(data), [this, bytes](std::byte* block) {
            wait_for_streams();
            cudaHostUnregister(block);
            munmap(block, bytes);
          }};
}

void Gpu::wait(cudaEvent_t event) {
  bind();
  poll_until(Urgency::none, [&](Seconds waited) { return is_done(cudaEventQuery(event), waited); });
}

void Gpu::wait(cudaStream_t stream) {
  bind();
  poll_until(Urgency::high,
             [&](Seconds waited) { return is_done(cudaStreamQuery(stream), waited); });
}

bool Gpu::is_done(cudaError_t status, Seconds waited) {
  const bool pending = status == cudaErrorNotReady;
  if (pending) cudaGetLastError();
  // The monitor comes after the query: work that an abort has released looks finished.
  const std::lock_guard lock(monitor_mutex_);
  if (failure_) std::rethrow_exception(failure_);
  try {
    if (monitor_) monitor_(pending ? waited : Seconds::zero());
  } catch (const ReplicaError&) {
    failure_ = std::current_exception();
    throw;
  }
  if (!pending) check(status, "waiting for the GPU");
  return !pending;
}

void Gpu::set_monitor(PeerMonitor monitor) {
  const std::lock_guard lock(monitor_mutex_);
  monitor_ = std::move(monitor);
}

void Gpu::wait_for_streams() noexcept {
  for (cudaStream_t stream : streams_) {
    try {
      wait(stream);
    } catch (const ReplicaError&) {
      // The abort has released the work, but what was queued behind it must still end.
      cudaStreamSynchronize(stream);
    } catch (const std::exception&) {
      return;
    }
  }
}

void Gpu::refuse_in_capture(const char* what) const {
  if (capturing_) throw DeviceError(std::string(what) + " cannot be captured in a CUDA graph");
}

}  // namespace cairnn::cuda
