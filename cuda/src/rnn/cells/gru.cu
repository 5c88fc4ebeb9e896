#include "rnn/cells/make_kernels.cuh"

namespace cairnn::cuda {
namespace {

struct GruStage : Stage<0, 3> {
  template <class U>
  __device__ static void forward(U& u) {
    const float r = u.sigmoid(u.sum(0)), z = u.sigmoid(u.sum(1));
    const float n = tanhf(u.from_input(2) + r * u.from_state(2));
    u.h() = z * u.h_before() + (1 - z) * n;
  }

  template <class U>
  __device__ static void backward(U& u) {
    const float r = u.sigmoid(u.sum(0)), z = u.sigmoid(u.sum(1)), b_n = u.from_state(2);
    const float n = tanhf(u.from_input(2) + r * b_n);
    const float dh = u.take_dh(), dn = dh * (1 - z) * (1 - n * n);
    u.set_gradient(0, dn * b_n * r * (1 - r));
    u.set_gradient(1, dh * (u.h_before() - n) * z * (1 - z));
    u.slot(2) = dn;
    u.slot(5) = dn * r;
    u.dh() = dh * z;
  }
};

}  // namespace

CellKernels gru_kernels() { return make_kernels<Cell::gru, 6, kUsualHeldTiles, GruStage>(); }

}  // namespace cairnn::cuda
