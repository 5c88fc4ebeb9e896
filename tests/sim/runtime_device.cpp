// The CUDA runtime's calls about devices and memory. Only those that cairnn uses exist, so a new
// one fails to link until it is simulated.

#include <cstdio>
#include <cstring>
#include <map>

#include "sim/block_limits.h"
#include "sim/machine.h"

using cairnn::sim::Fault;
using cairnn::sim::LockedMachine;
using cairnn::sim::require;
using cairnn::sim::settings;

namespace {

/// Start to size. The machine's lock guards it.
std::map<const std::byte*, std::size_t>& pinned_ranges() {
  static auto* const ranges = new std::map<const std::byte*, std::size_t>;
  return *ranges;
}

bool is_registered(const void* host, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(host);
  const auto next = pinned_ranges().upper_bound(first);
  if (next == pinned_ranges().begin()) return false;
  return first + bytes <= std::prev(next)->first + std::prev(next)->second;
}

bool is_gpu(int device) { return device >= 0 && device < settings().gpus; }

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorStreamCaptureInvalidated) return "an earlier call spoiled the capture";
  thread_local std::string text;
  text = "simulated error " + std::to_string(error);
  return text.c_str();
}

// Every simulated call returns its own error, and keeps none.
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  constexpr int kOldDriver = 11040;
  *driverVersion = settings().fault == Fault::old_driver ? kOldDriver : CUDART_VERSION;
  if (settings().fault == Fault::no_driver) *driverVersion = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (settings().fault == Fault::no_driver || settings().fault == Fault::old_driver) {
    return cudaErrorInsufficientDriver;
  }
  if (settings().fault == Fault::no_gpu) return cudaErrorNoDevice;
  *count = settings().gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  if (!is_gpu(device)) return cudaErrorInvalidDevice;
  *prop = {};
  std::snprintf(prop->name, sizeof(prop->name), "Simulated GPU");
  prop->uuid.bytes[sizeof(prop->uuid.bytes) - 1] = static_cast<char>(device);
  prop->major = settings().capability / 10;
  prop->minor = settings().capability % 10;
  prop->totalGlobalMem = settings().memory_mib << 20;
  prop->sharedMemPerBlock = cairnn::sim::kUsualSharedBytes;
  prop->sharedMemPerBlockOptin = cairnn::sim::most_shared_bytes();
  prop->regsPerBlock = prop->regsPerMultiprocessor = cairnn::sim::kRegistersPerBlock;
  // So that a small batch already has more streams than there are blocks.
  prop->multiProcessorCount = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = cairnn::sim::current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!is_gpu(device)) return cudaErrorInvalidDevice;
  cairnn::sim::current_device() = device;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  const LockedMachine machine;
  if (machine->break_captures()) return cudaErrorStreamCaptureUnsupported;
  *devPtr = machine->memory().allocate(size);
  return *devPtr == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

// The real call may wait for the GPU, but does not promise to.
cudaError_t cudaFree(void* devPtr) {
  const LockedMachine machine;
  machine->break_captures();
  machine->memory().free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = settings().memory_mib << 20;
  *free = *total - LockedMachine()->memory().used();
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned int /*flags*/) {
  const LockedMachine machine;
  if (is_registered(ptr, 1)) return cudaErrorHostMemoryAlreadyRegistered;
  pinned_ranges()[static_cast<std::byte*>(ptr)] = size;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* ptr) {
  const LockedMachine machine;
  const bool known = pinned_ranges().erase(static_cast<std::byte*>(ptr)) == 1;
  return known ? cudaSuccess : cudaErrorHostMemoryNotRegistered;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  const LockedMachine machine;
  *attributes = {};
  if (is_registered(ptr, 1)) attributes->type = cudaMemoryTypeHost;
  if (machine->memory().owns(ptr)) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  const LockedMachine machine;
  machine->memory().require_range(devPtr, count, "cudaMemsetAsync");
  return machine->submit(stream, "memset", [=] { std::memset(devPtr, value, count); });
}

// Host memory is read and written only when the copy runs, the latest that CUDA allows.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const LockedMachine machine;
  const auto& memory = machine->memory();
  const bool upload = kind == cudaMemcpyHostToDevice;
  const bool download = kind == cudaMemcpyDeviceToHost;
  if (!upload) memory.require_range(src, count, "the source of cudaMemcpyAsync");
  if (!download) memory.require_range(dst, count, "the target of cudaMemcpyAsync");
  std::string name = "copy";
  if (upload || download) {
    const void* host = upload ? src : dst;
    require(!memory.owns(host), "cudaMemcpyAsync was given device memory for the host's side");
    name = upload ? "upload" : "download";
    if (!is_registered(host, count)) {
      name += "_pageable";
      if (machine->queue(stream).capture && machine->break_captures()) {
        return cudaErrorStreamCaptureUnsupported;
      }
    }
  } else {
    const auto* from = static_cast<const std::byte*>(src);
    const auto* to = static_cast<const std::byte*>(dst);
    require(from + count <= to || to + count <= from, "the ranges of cudaMemcpyAsync overlap");
  }
  return machine->submit(stream, name, [=] { std::memcpy(dst, src, count); });
}
