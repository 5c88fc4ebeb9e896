// Kernels that the build and compiled_kernels.cmake must object to. They never run.

// With 1,024 threads, each may have 64 registers.
__global__ void __launch_bounds__(1024) spilling_kernel(volatile float* values) {
  float held[80];
#pragma unroll
  for (float& value : held) value = *values;
#pragma unroll
  for (const float value : held) *values = value;
}

__global__ void atomic_kernel(float* sum) { atomicAdd(sum, 1); }
