#include "rnn/cells/make_kernels.cuh"

namespace cairnn::cuda {
namespace {

struct TanhStage : Stage<0, 1> {
  template <class U>
  __device__ static void forward(U& u) {
    u.h() = tanhf(u.sum(0));
  }
  template <class U>
  __device__ static void backward(U& u) {
    const float h = u.h();
    u.set_gradient(0, u.take_dh() * (1 - h * h));
  }
};

// Left to run through padding, its state could overflow.
struct ReluStage : Stage<0, 1> {
  template <class U>
  __device__ static void forward(U& u) {
    const float sum = u.sum(0);
    u.h() = sum < 0 || u.is_padding() ? 0 : sum;
  }
  template <class U>
  __device__ static void backward(U& u) {
    const float dh = u.take_dh();
    u.set_gradient(0, u.h() <= 0 ? 0 : dh);
  }
};

}  // namespace

CellKernels rnn_kernels() { return make_kernels<Cell::rnn, 2, kUsualHeldTiles, TanhStage>(); }
CellKernels rnn_relu_kernels() {
  return make_kernels<Cell::rnn_relu, 2, kUsualHeldTiles, ReluStage>();
}

}  // namespace cairnn::cuda
