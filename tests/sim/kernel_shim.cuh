#pragma once

// Included before a .cu file, this lets the host's compiler build it unchanged.

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>

#include "sim/device_math.h"
#include "sim/threads.h"

namespace cairnn::sim {

template <class T>
void check_argument(T argument) {
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);
  refuse_host_pointers(&argument, sizeof(argument));
#endif
}

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                          const Arguments&... arguments) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer argument takes a pointer's size
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments take 4 KiB at most");
  return [&](Parameters... converted) {
    (check_argument(converted), ...);
    return submit_kernel(reinterpret_cast<const void*>(kernel), *config,
                         [kernel, converted...] { kernel(converted...); });
  }(arguments...);
}

template <class T>
T shuffle_xor(int line, unsigned mask, T value, unsigned distance) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(value));
  const std::uint64_t* values = meet_warp(line, mask, bits);
  std::memcpy(&value, &values[thread_place.lane ^ distance], sizeof(value));
  return value;
}

inline unsigned ballot(int line, unsigned mask, bool vote) {
  const std::uint64_t* votes = meet_warp(line, mask, vote ? 1 : 0);
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= static_cast<unsigned>(votes[lane]) << lane;
  return result;
}

}  // namespace cairnn::sim

// These are variables and not macros, since a launch configuration has members of the same names.
static const uint3& threadIdx = cairnn::sim::thread_place.thread;
static const uint3& blockIdx = cairnn::sim::thread_place.block;
static const dim3& blockDim = cairnn::sim::thread_place.block_size;
static const dim3& gridDim = cairnn::sim::thread_place.grid_size;

inline float* dynamic_shared_memory() { return cairnn::sim::thread_place.dynamic_shared; }
#define CAIRNN_UNROLL
#define CAIRNN_NO_UNROLL

using std::isfinite;

#define expf(x) ::cairnn::sim::off_by_ulps(::expf(x), 2)
#define tanhf(x) ::cairnn::sim::off_by_ulps(::tanhf(x), 2)
#define logf(x) ::cairnn::sim::off_by_ulps(::logf(x), 1)

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __global__
#undef __device__
#undef __host__
#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#define __global__
#define __device__
#define __host__
// Each block starts with NaN in this section. ASan guards only variables outside such sections.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static __attribute__((section("simulated_shared")))
#endif
#define __grid_constant__
#define __launch_bounds__(...)

#define cudaLaunchKernelEx ::cairnn::sim::launch_kernel
#define __syncthreads() static_cast<void>(::cairnn::sim::meet_block(__LINE__, false))
#define __syncthreads_or(vote) static_cast<int>(::cairnn::sim::meet_block(__LINE__, (vote) != 0))
#define __shfl_xor_sync(...) ::cairnn::sim::shuffle_xor(__LINE__, __VA_ARGS__)
#define __ballot_sync(...) ::cairnn::sim::ballot(__LINE__, __VA_ARGS__)
#define __fdividef(x, y) ::cairnn::sim::off_by_ulps((x) / (y), 2)
#define __ffs __builtin_ffs
// NOLINTEND(bugprone-reserved-identifier)
