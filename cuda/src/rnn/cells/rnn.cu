#include "rnn/cells/unit.cuh"

namespace cairnn::cuda {
namespace {

struct TanhUnit {
  __device__ static void forward(const Unit& u) { u.step.h[u.index()] = tanhf(u.sum(0)); }
  __device__ static void backward(const Unit& u) {
    const float h = u.step.h[u.index()];
    u.set_gradient(0, u.take_dh() * (1 - h * h));
  }
};

// Left to run through padding, its state could overflow.
struct ReluUnit {
  __device__ static void forward(const Unit& u) {
    const float sum = u.sum(0);
    u.step.h[u.index()] = sum < 0 || u.is_padding() ? 0 : sum;
  }
  __device__ static void backward(const Unit& u) {
    const float dh = u.take_dh();
    u.set_gradient(0, u.step.h[u.index()] <= 0 ? 0 : dh);
  }
};

}  // namespace

StepwiseCell stepwise_rnn() { return one_stage_cell<TanhUnit>(1); }
StepwiseCell stepwise_rnn_relu() { return one_stage_cell<ReluUnit>(1); }

}  // namespace cairnn::cuda
