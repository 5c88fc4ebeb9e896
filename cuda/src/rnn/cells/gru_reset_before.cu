// The product of n needs all of r h, so a step has two stages.

#include "rnn/cells/unit.cuh"

namespace cairnn::cuda {
namespace {

constexpr int kResetState = 6;  // the slot of r h

struct ResetUnit {
  __device__ static void forward(const Unit& u) {
    u.slot(kResetState) = sigmoid(u.sum(0)) * u.step.h_before[u.index()];
  }
  __device__ static void backward(const Unit& u) {
    const float r = sigmoid(u.sum(0)), dproduct = u.slot(kResetState + 1);
    u.set_gradient(0, dproduct * u.step.h_before[u.index()] * r * (1 - r));
    u.step.dh[u.index()] += dproduct * r;
  }
};

struct CandidateUnit {
  __device__ static void forward(const Unit& u) {
    const float z = sigmoid(u.sum(1));
    u.step.h[u.index()] = z * u.step.h_before[u.index()] + (1 - z) * tanhf(u.sum(2));
  }
  __device__ static void backward(const Unit& u) {
    const float z = sigmoid(u.sum(1)), n = tanhf(u.sum(2)), dh = u.take_dh();
    u.set_gradient(1, dh * (u.step.h_before[u.index()] - n) * z * (1 - z));
    u.set_gradient(2, dh * (1 - z) * (1 - n * n));
    u.step.dh[u.index()] = dh * z;
  }
};

}  // namespace

StepwiseCell stepwise_gru_reset_before() {
  return {kResetState + 2,
          {unit_stage<ResetUnit>(0, 2), unit_stage<CandidateUnit>(2, 1, kResetState)},
          {0, 3},
          {}};
}

}  // namespace cairnn::cuda
