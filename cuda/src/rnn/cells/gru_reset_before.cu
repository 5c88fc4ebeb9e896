// The product of n needs all of r h, so a step has two stages.

#include "rnn/cells/make_kernels.cuh"

namespace cairnn::cuda {
namespace {

constexpr int kResetState = 6;  // the slot of r h

struct ResetStage : Stage<0, 2> {
  template <class U>
  __device__ static void forward(U& u) {
    u.slot(kResetState) = u.sigmoid(u.sum(0)) * u.h_before();
  }
  template <class U>
  __device__ static void backward(U& u) {
    const float r = u.sigmoid(u.sum(0)), dproduct = u.slot(kResetState + 1);
    u.set_gradient(0, dproduct * u.h_before() * r * (1 - r));
    u.dh() += dproduct * r;
  }
};

struct CandidateStage : Stage<2, 1, kResetState> {
  template <class U>
  __device__ static void forward(U& u) {
    const float z = u.sigmoid(u.sum(1));
    u.h() = z * u.h_before() + (1 - z) * tanhf(u.sum(2));
  }
  template <class U>
  __device__ static void backward(U& u) {
    const float z = u.sigmoid(u.sum(1)), n = tanhf(u.sum(2)), dh = u.take_dh();
    u.set_gradient(1, dh * (u.h_before() - n) * z * (1 - z));
    u.set_gradient(2, dh * (1 - z) * (1 - n * n));
    u.dh() = dh * z;
  }
};

}  // namespace

CellKernels gru_reset_before_kernels() {
  return make_kernels<Cell::gru_reset_before, kResetState + 2, kUsualHeldTiles, ResetStage,
                      CandidateStage>();
}

}  // namespace cairnn::cuda
