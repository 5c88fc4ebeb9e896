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

// PTX declares the first inside its kernel, and the second outside, since two kernels use it.
extern "C" __global__ void own_resident_forward_kernel(float* values) {
  __shared__ volatile float own[32];
  own[threadIdx.x] = values[0];
  values[1] = own[0];
}

__shared__ volatile float of_both[32];
extern "C" __global__ void common_resident_forward_kernel(float* value) { *value = of_both[0]; }
__global__ void other_kernel(const float* value) { of_both[0] = *value; }
