#include "cairnn/core/ctc_lattice.h"
#include "kernels/block_sums.cuh"

namespace cairnn::cuda {
namespace {

__global__ void argmax_kernel(Matrix x, int* y) {
  for (std::int64_t row = first_index() / kWarp; row < x.rows; row += index_stride() / kWarp) {
    const float* values = x.data + row * x.stride;
    int best = 0;
    for (int i = lane(); i < x.columns; i += kWarp) best = values[i] > values[best] ? i : best;
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const int other = __shfl_xor_sync(kWholeWarp, best, distance);
      if (values[other] > values[best] || (values[other] == values[best] && other < best))
        best = other;
    }
    if (lane() == 0) y[row] = best;
  }
}

__global__ void normalize_kernel(Matrix x, float epsilon, float* y, float* scales) {
  for (std::int64_t row = blockIdx.x; row < x.rows; row += gridDim.x) {
    const std::int64_t first = row * x.stride;
    const RowMoments moments = moments_of(x.data + first, 1, x.columns, epsilon);
    for (std::int64_t i = first + threadIdx.x; i < first + x.columns; i += kBlock) {
      y[i] = moments.normalized(x.data[i]);
    }
    if (threadIdx.x == 0) scales[row] = moments.scale;
  }
}

__global__ void normalize_backward_kernel(Matrix y, const float* scales, float* dy) {
  for (std::int64_t row = blockIdx.x; row < y.rows; row += gridDim.x) {
    const std::int64_t first = row * y.stride + threadIdx.x, end = row * y.stride + y.columns;
    float means[2] = {};
    for (std::int64_t i = first; i < end; i += kBlock) {
      means[0] += dy[i];
      means[1] += dy[i] * y.data[i];
    }
    sum_over_block(means, 1 / static_cast<float>(y.columns));
    for (std::int64_t i = first; i < end; i += kBlock) {
      dy[i] = (dy[i] - means[0] - y.data[i] * means[1]) * scales[row];
    }
  }
}

__global__ void ctc_kernel(const __grid_constant__ CtcBatch batch) {
  CtcLattice(batch, blockIdx.x).solve([](std::int64_t count, const auto& work) {
    for (std::int64_t i = threadIdx.x; i < count; i += kBlock) work(i);
    __syncthreads();
  });
}

}  // namespace

void GpuStrided::argmax(const Tensor& x, const Tensor& y) {
  run(context_.stream(), argmax_kernel, blocks_for(x.rows(), kWarpsPerBlock), Matrix(x),
      y.as<int>());
}

void GpuStrided::normalize(const Tensor& x, float epsilon, const Tensor& y, const Tensor& scales) {
  run(context_.stream(), normalize_kernel, blocks_for(x.rows(), 1), Matrix(x), epsilon, y.as(),
      scales.as());
}

void GpuStrided::normalize_backward(const Tensor& y, const Tensor& scales, const Tensor& dy) {
  run(context_.stream(), normalize_backward_kernel, blocks_for(y.rows(), 1), Matrix(y), scales.as(),
      dy.as());
}

void GpuStrided::ctc(const CtcProblem& problem) {
  run(context_.stream(), ctc_kernel, static_cast<unsigned>(problem.logits.shape[1]),
      CtcBatch(problem));
}

}  // namespace cairnn::cuda
