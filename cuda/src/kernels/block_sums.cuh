#pragma once

// For kernels that give each row to a whole block.

#include "kernels/common.cuh"

namespace cairnn::cuda {

/// Replaces each thread's values with the block's sums, times `factor`. All threads call it.
template <int kCount>
__device__ void sum_over_block(float (&values)[kCount], float factor) {
  __shared__ float of_warp[kWarpsPerBlock][kCount];
  for (int k = 0; k < kCount; ++k) {
    const float sum = warp_sum(values[k]);
    if (lane() == 0) of_warp[warp()][k] = sum;
  }
  __syncthreads();
  for (int k = 0; k < kCount; ++k) {
    values[k] = 0;
    for (const auto& each : of_warp) values[k] += each[k];
    values[k] *= factor;
  }
  __syncthreads();
}

struct RowMoments {
  float mean;
  float scale;  ///< one over the deviation

  __device__ float normalized(float x) const { return (x - mean) * scale; }
};

/// Of `parts` runs of `width` values, of which a thread reads the same places in each.
__device__ inline RowMoments moments_of(const float* x, int parts, std::int64_t width,
                                        float epsilon) {
  const auto mean_of = [&](auto term) {
    float sum[1] = {};
    for (std::int64_t j = threadIdx.x; j < width; j += kBlock) {
      for (int part = 0; part < parts; ++part) sum[0] += term(x[part * width + j]);
    }
    sum_over_block(sum, 1 / static_cast<float>(parts * width));
    return sum[0];
  };
  const float mean = mean_of([](float value) { return value; });
  const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
  return {mean, 1 / sqrtf(variance + epsilon)};
}

}  // namespace cairnn::cuda
