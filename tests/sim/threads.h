#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace cairnn::sim {

struct ThreadPlace {
  uint3 thread{};
  uint3 block{};
  dim3 block_size;
  dim3 grid_size;
  unsigned lane = 0;
  float* dynamic_shared = nullptr;  ///< of its block
};

/// That of the GPU thread which is running now.
extern ThreadPlace thread_place;

/// Queues a kernel, whose every thread calls `body`.
cudaError_t submit_kernel(const void* kernel, const cudaLaunchConfig_t& config,
                          std::function<void()> body);

/// Stops the process if a kernel's argument holds a pointer to host memory.
void refuse_host_pointers(const void* argument, std::size_t bytes);

/// Waits for the whole block, and says whether any thread voted. All must come from one `line`.
bool meet_block(int line, bool vote);
/// Waits for the whole warp, and returns the 32 values that it brought.
const std::uint64_t* meet_warp(int line, unsigned mask, std::uint64_t value);

}  // namespace cairnn::sim
