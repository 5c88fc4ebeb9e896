#include "rnn/cells/make_kernels.cuh"

namespace cairnn::cuda {
namespace {

struct LstmStage : Stage<0, 4> {
  template <class U>
  __device__ static LstmGates gates_of(U& u) {
    return {u, [&](int gate) { return u.sum(gate); }};
  }

  template <class U>
  __device__ static void forward(U& u) {
    const auto [i, f, g, o] = gates_of(u);
    const float c = f * u.c_before() + i * g;
    u.c() = c;
    u.h() = o * tanhf(c);
  }

  template <class U>
  __device__ static void backward(U& u) {
    const auto [i, f, g, o] = gates_of(u);
    const float dh = u.take_dh(), squashed = tanhf(u.c());
    const float dc = u.dc() + dh * o * (1 - squashed * squashed);
    u.set_gradient(0, dc * g * i * (1 - i));
    u.set_gradient(1, dc * u.c_before() * f * (1 - f));
    u.set_gradient(2, dc * i * (1 - g * g));
    u.set_gradient(3, dh * squashed * o * (1 - o));
    u.dc() = dc * f;
  }
};

}  // namespace

CellKernels lstm_kernels() { return make_kernels<Cell::lstm, 8, kUsualHeldTiles, LstmStage>(); }

}  // namespace cairnn::cuda
