#include "rnn/cells/unit.cuh"

namespace cairnn::cuda {
namespace {

struct LstmUnit {
  __device__ static LstmGates gates_of(const Unit& u) {
    return {u, [&](int gate) { return u.sum(gate); }};
  }

  __device__ static void forward(const Unit& u) {
    const auto [i, f, g, o] = gates_of(u);
    const float c = f * u.step.c_before[u.index()] + i * g;
    u.step.c[u.index()] = c;
    u.step.h[u.index()] = o * tanhf(c);
  }

  __device__ static void backward(const Unit& u) {
    const auto [i, f, g, o] = gates_of(u);
    const float dh = u.take_dh(), squashed = tanhf(u.step.c[u.index()]);
    const float dc = u.step.dc[u.index()] + dh * o * (1 - squashed * squashed);
    u.set_gradient(0, dc * g * i * (1 - i));
    u.set_gradient(1, dc * u.step.c_before[u.index()] * f * (1 - f));
    u.set_gradient(2, dc * i * (1 - g * g));
    u.set_gradient(3, dh * squashed * o * (1 - o));
    u.step.dc[u.index()] = dc * f;
  }
};

}  // namespace

StepwiseCell stepwise_lstm() { return one_stage_cell<LstmUnit>(4); }

}  // namespace cairnn::cuda
