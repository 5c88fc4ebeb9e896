// The GPU kernels of residual.cpp's own operation.

#include <cairnn/core/stream.h>
#include <cairnn/core/tensor.h>

#include <cairnn/cuda/launch.cuh>

namespace {

constexpr unsigned kBlock = 256;

__device__ std::int64_t element() { return std::int64_t{blockIdx.x} * kBlock + threadIdx.x; }
unsigned blocks_for(const cairnn::Tensor& y) { return (y.elements() + kBlock - 1) / kBlock; }

__global__ void softsign(const float* x, float* y, std::int64_t count) {
  const std::int64_t i = element();
  if (i < count) y[i] = x[i] / (1 + fabsf(x[i]));
}

__global__ void softsign_backward(const float* y, const float* dy, float* dx, std::int64_t count) {
  const std::int64_t i = element();
  if (i < count) dx[i] = dy[i] * (1 - fabsf(y[i])) * (1 - fabsf(y[i]));
}

}  // namespace

void forward_on_gpu(cairnn::Stream& stream, const cairnn::Tensor& x, const cairnn::Tensor& y) {
  cairnn::cuda::launch(softsign, blocks_for(y), kBlock, stream.native(), x.as(), y.as(),
                       y.elements());
}

void backward_on_gpu(cairnn::Stream& stream, const cairnn::Tensor& y, const cairnn::Tensor& dy,
                     const cairnn::Tensor& dx) {
  cairnn::cuda::launch(softsign_backward, blocks_for(y), kBlock, stream.native(), y.as(), dy.as(),
                       dx.as(), y.elements());
}
