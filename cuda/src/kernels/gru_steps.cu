#include "cairnn/core/rnn_plan.h"
#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

/// One hidden unit of one stream.
struct GruUnit {
  std::int64_t index;  ///< in a [streams, hidden] matrix
  std::int64_t column;
  float previous;
  float& r;
  float& z;
  float& n;
};

template <class Body>
__device__ void for_each_unit(const GruStep& step, Body body) {
  for_each_element(step.streams, step.hidden, [&](std::int64_t stream, std::int64_t column) {
    const std::int64_t index = stream * step.hidden + column;
    float* gates = step.gates + stream * 3 * step.hidden + column;
    body(GruUnit{index, column, step.previous[index], gates[0], gates[step.hidden],
                 gates[2 * step.hidden]});
  });
}

__global__ void gru_gates_kernel(GruStep step, const float* bias_ih, const float* bias_hh,
                                 float* reset_h) {
  for_each_unit(step, [&](const GruUnit& unit) {
    const std::int64_t z_column = step.hidden + unit.column;
    const float r = sigmoid(unit.r + bias_ih[unit.column] + bias_hh[unit.column]);
    unit.z = sigmoid(unit.z + bias_ih[z_column] + bias_hh[z_column]);
    unit.r = r;
    reset_h[unit.index] = r * unit.previous;
  });
}

__global__ void gru_output_kernel(GruStep step, const float* bias_ih, const float* bias_hh,
                                  float* next) {
  for_each_unit(step, [&](const GruUnit& unit) {
    const std::int64_t n_column = 2 * step.hidden + unit.column;
    const float z = unit.z;
    const float n = tanhf(unit.n + bias_ih[n_column] + bias_hh[n_column]);
    unit.n = n;
    next[unit.index] = z * unit.previous + (1 - z) * n;
  });
}

__global__ void gru_output_backward_kernel(GruStep step, const float* dy, float* dh) {
  for_each_unit(step, [&](const GruUnit& unit) {
    const float dnext = dy[unit.index] + dh[unit.index];
    const float z = unit.z;
    const float n = unit.n;
    unit.z = dnext * (unit.previous - n) * z * (1 - z);
    unit.n = dnext * (1 - z) * (1 - n * n);
    dh[unit.index] = dnext * z;
  });
}

__global__ void gru_gates_backward_kernel(GruStep step, const float* dreset_h, float* dh) {
  for_each_unit(step, [&](const GruUnit& unit) {
    const float r = unit.r;
    const float dproduct = dreset_h[unit.index];
    unit.r = dproduct * unit.previous * r * (1 - r);
    dh[unit.index] += dproduct * r;
  });
}

unsigned blocks_of(const GruStep& step) { return blocks_for(step.streams * step.hidden); }

}  // namespace

void gru_gates(Context& context, const GruStep& step, const RnnWeights& weights, float* reset_h) {
  run(context, gru_gates_kernel, blocks_of(step), step, weights.bias_ih.as(), weights.bias_hh.as(),
      reset_h);
}

void gru_output(Context& context, const GruStep& step, const RnnWeights& weights, float* next) {
  run(context, gru_output_kernel, blocks_of(step), step, weights.bias_ih.as(), weights.bias_hh.as(),
      next);
}

void gru_output_backward(Context& context, const GruStep& step, const float* dy, float* dh) {
  run(context, gru_output_backward_kernel, blocks_of(step), step, dy, dh);
}

void gru_gates_backward(Context& context, const GruStep& step, const float* dreset_h, float* dh) {
  run(context, gru_gates_backward_kernel, blocks_of(step), step, dreset_h, dh);
}

}  // namespace cairnn::cuda
