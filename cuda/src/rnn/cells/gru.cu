#include "rnn/cells/unit.cuh"

namespace cairnn::cuda {
namespace {

struct GruUnit {
  __device__ static void forward(const Unit& u) {
    const float r = sigmoid(u.sum(0)), z = sigmoid(u.sum(1));
    const float n = tanhf(u.from_input(2) + r * u.from_state(2));
    u.step.h[u.index()] = z * u.step.h_before[u.index()] + (1 - z) * n;
  }

  __device__ static void backward(const Unit& u) {
    const float r = sigmoid(u.sum(0)), z = sigmoid(u.sum(1)), b_n = u.from_state(2);
    const float n = tanhf(u.from_input(2) + r * b_n);
    const float dh = u.take_dh(), dn = dh * (1 - z) * (1 - n * n);
    u.set_gradient(0, dn * b_n * r * (1 - r));
    u.set_gradient(1, dh * (u.step.h_before[u.index()] - n) * z * (1 - z));
    u.slot(2) = dn;
    u.slot(5) = dn * r;
    u.step.dh[u.index()] = dh * z;
  }
};

}  // namespace

StepwiseCell stepwise_gru() { return one_stage_cell<GruUnit>(3); }

}  // namespace cairnn::cuda
