#include "cairnn/core/rnn_plan.h"
#include "kernels/common.cuh"

namespace cairnn::cuda {
namespace {

enum GruGate { kReset, kUpdate, kCandidate };

/// Neighbouring hidden units of one stream.
template <int kWidth>
struct GruUnits {
  static constexpr int kCount = kWidth;

  /// Their values in a [streams, hidden] matrix.
  __device__ Pack<kWidth> get(const float* matrix) const { return load<kWidth>(matrix + index); }
  __device__ void set(float* matrix, const Pack<kWidth>& values) const {
    store(matrix + index, values);
  }

  __device__ Pack<kWidth> gate(GruGate which) const { return load<kWidth>(gates + which * hidden); }
  __device__ void set_gate(GruGate which, const Pack<kWidth>& values) const {
    store(gates + which * hidden, values);
  }

  /// A gate's products with both of its biases.
  __device__ Pack<kWidth> biased(GruGate which, const float* bias_ih, const float* bias_hh) const {
    Pack<kWidth> values = gate(which);
    const Pack<kWidth> first = load<kWidth>(bias_ih + which * hidden + column);
    const Pack<kWidth> second = load<kWidth>(bias_hh + which * hidden + column);
    for (int k = 0; k < kWidth; ++k) values.at[k] = values.at[k] + first.at[k] + second.at[k];
    return values;
  }

  std::int64_t hidden;
  std::int64_t column;
  std::int64_t index;
  float* gates;
};

/// `aligned` speaks for the kernel's other arguments.
template <class Body>
__device__ void for_each_unit(const GruStep& step, bool aligned, Body body) {
  aligned = aligned && step.hidden % kWide == 0 && wide_aligned(step.gates, step.previous);
  for_each_pack(
      step.streams, step.hidden, aligned,
      [&](auto width, std::int64_t stream, std::int64_t column) {
        body(GruUnits<decltype(width)::value>{step.hidden, column, stream * step.hidden + column,
                                              step.gates + stream * 3 * step.hidden + column});
      });
}

__global__ void gru_gates_kernel(GruStep step, const float* bias_ih, const float* bias_hh,
                                 float* reset_h) {
  for_each_unit(step, wide_aligned(bias_ih, bias_hh, reset_h), [&](auto units) {
    auto r = units.biased(kReset, bias_ih, bias_hh);
    auto z = units.biased(kUpdate, bias_ih, bias_hh);
    auto h = units.get(step.previous);
    for (int k = 0; k < units.kCount; ++k) {
      r.at[k] = sigmoid(r.at[k]);
      z.at[k] = sigmoid(z.at[k]);
      h.at[k] *= r.at[k];
    }
    units.set_gate(kReset, r);
    units.set_gate(kUpdate, z);
    units.set(reset_h, h);
  });
}

__global__ void gru_output_kernel(GruStep step, const float* bias_ih, const float* bias_hh,
                                  float* next) {
  for_each_unit(step, wide_aligned(bias_ih, bias_hh, next), [&](auto units) {
    const auto z = units.gate(kUpdate);
    auto n = units.biased(kCandidate, bias_ih, bias_hh);
    auto h = units.get(step.previous);
    for (int k = 0; k < units.kCount; ++k) {
      n.at[k] = tanhf(n.at[k]);
      h.at[k] = z.at[k] * h.at[k] + (1 - z.at[k]) * n.at[k];
    }
    units.set_gate(kCandidate, n);
    units.set(next, h);
  });
}

__global__ void gru_output_backward_kernel(GruStep step, const float* dy, float* dh) {
  for_each_unit(step, wide_aligned(dy, dh), [&](auto units) {
    const auto previous = units.get(step.previous);
    const auto doutput = units.get(dy);
    auto dstate = units.get(dh);
    auto update = units.gate(kUpdate);
    auto candidate = units.gate(kCandidate);
    for (int k = 0; k < units.kCount; ++k) {
      const float dnext = doutput.at[k] + dstate.at[k];
      const float z = update.at[k];
      const float n = candidate.at[k];
      update.at[k] = dnext * (previous.at[k] - n) * z * (1 - z);
      candidate.at[k] = dnext * (1 - z) * (1 - n * n);
      dstate.at[k] = dnext * z;
    }
    units.set_gate(kUpdate, update);
    units.set_gate(kCandidate, candidate);
    units.set(dh, dstate);
  });
}

__global__ void gru_gates_backward_kernel(GruStep step, const float* dreset_h, float* dh) {
  for_each_unit(step, wide_aligned(dreset_h, dh), [&](auto units) {
    const auto previous = units.get(step.previous);
    const auto dproduct = units.get(dreset_h);
    auto dstate = units.get(dh);
    auto reset = units.gate(kReset);
    for (int k = 0; k < units.kCount; ++k) {
      const float r = reset.at[k];
      reset.at[k] = dproduct.at[k] * previous.at[k] * r * (1 - r);
      dstate.at[k] += dproduct.at[k] * r;
    }
    units.set_gate(kReset, reset);
    units.set(dh, dstate);
  });
}

// A step is too small to fill a GPU, so every pack, wide or single, has a thread of its own.
unsigned blocks_of(const GruStep& step) {
  return blocks_for(step.streams * step.hidden / (step.hidden % kWide == 0 ? kWide : 1));
}

}  // namespace

void gru_gates(Context& context, const GruStep& step, const RnnWeights& weights, float* reset_h) {
  run(context.stream(), gru_gates_kernel, blocks_of(step), step, weights.bias_ih.as(),
      weights.bias_hh.as(), reset_h);
}

void gru_output(Context& context, const GruStep& step, const RnnWeights& weights, float* next) {
  run(context.stream(), gru_output_kernel, blocks_of(step), step, weights.bias_ih.as(),
      weights.bias_hh.as(), next);
}

void gru_output_backward(Context& context, const GruStep& step, const float* dy, float* dh) {
  run(context.stream(), gru_output_backward_kernel, blocks_of(step), step, dy, dh);
}

void gru_gates_backward(Context& context, const GruStep& step, const float* dreset_h, float* dh) {
  run(context.stream(), gru_gates_backward_kernel, blocks_of(step), step, dreset_h, dh);
}

}  // namespace cairnn::cuda
