#pragma once

// What the cells share. A step is too small to fill a GPU, so each unit has a thread of its own,
// and the backward pass computes the gates again instead of keeping them.

#include "kernels/common.cuh"
#include "rnn/stepwise.h"

namespace cairnn::cuda {

/// One hidden unit of one sequence.
struct Unit {
  __device__ std::int64_t index() const { return stream * step.hidden + column; }
  __device__ std::int64_t in_gate(std::int64_t gate) const { return gate * step.hidden + column; }
  __device__ float& slot(std::int64_t k) const {
    return step.slots[stream * step.stride + in_gate(k)];
  }
  __device__ float from_input(int gate) const { return slot(gate) + step.bias_ih[in_gate(gate)]; }
  __device__ float from_state(int gate) const {
    return slot(step.gates + gate) + step.bias_hh[in_gate(gate)];
  }
  __device__ float sum(int gate) const { return from_input(gate) + from_state(gate); }
  __device__ void set_gradient(int gate, float gradient) const {
    slot(gate) = slot(step.gates + gate) = gradient;
  }
  /// Returns the gradient of h, and leaves none for the step before.
  __device__ float take_dh() const {
    const float dh = step.dh[index()] + (step.dy != nullptr ? step.dy[index()] : 0);
    step.dh[index()] = 0;
    return dh;
  }
  __device__ bool is_padding() const {
    return step.lengths != nullptr && step.time >= step.lengths[stream];
  }

  const Step& step;
  std::int64_t stream, column;
};

template <class Math, bool kForward>
__global__ void units_kernel(const __grid_constant__ Step step) {
  for_each_element(step.streams, step.hidden, [&](std::int64_t stream, std::int64_t column) {
    kForward ? Math::forward({step, stream, column}) : Math::backward({step, stream, column});
  });
}

template <class Math, bool kForward>
void run_units(CudaStream& stream, const Step& step) {
  run(stream, units_kernel<Math, kForward>, blocks_for(step.streams * step.hidden), step);
}

/// `Math` has forward and backward functions of a Unit.
template <class Math>
StepStage unit_stage(std::int64_t first_gate, std::int64_t gates,
                     std::int64_t operand = StepStage::kState) {
  return {run_units<Math, true>, run_units<Math, false>, first_gate, gates, operand};
}

template <class Math>
StepwiseCell one_stage_cell(std::int64_t gates) {
  return {2 * gates, {unit_stage<Math>(0, gates)}, {0, gates}, {}};
}

/// An LSTM's gates. Padding keeps c as it is, which also zeroes the gradients of i, f and g.
struct LstmGates {
  template <class Sum>
  __device__ LstmGates(const Unit& u, Sum sum)
      : i(u.is_padding() ? 0 : sigmoid(sum(0))),
        f(u.is_padding() ? 1 : sigmoid(sum(1))),
        g(tanhf(sum(2))),
        o(sigmoid(sum(3))) {}

  float i, f, g, o;
};

}  // namespace cairnn::cuda
