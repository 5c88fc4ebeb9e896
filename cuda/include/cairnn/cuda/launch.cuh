#pragma once

#include <cuda_runtime.h>

#include <string>

#include "cairnn/core/error.h"

namespace cairnn::cuda {

/// Queues a kernel on `stream`, which is the result of Stream::native, and throws DeviceError if
/// CUDA refuses it. An empty grid does nothing. Unlike `<<<>>>` this is plain C++, so a file that
/// launches through it also runs on the tests' simulated GPU.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, void* stream,
            const Arguments&... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = static_cast<cudaStream_t>(stream);
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status != cudaSuccess) {
    throw DeviceError(std::string("a CUDA kernel did not start: ") + cudaGetErrorString(status) +
                      ". Run `cairnn doctor` to test the GPU");
  }
}

}  // namespace cairnn::cuda
