// A block takes one sequence, since the moments span its whole row. A thread keeps to its own units
// in every pass, so only the sums need a barrier.

#include "kernels/block_sums.cuh"
#include "rnn/cells/unit.cuh"

namespace cairnn::cuda {
namespace {

// The slots after the two products, where the backward pass leaves each vector's gradient.
constexpr int kDBias = 8, kDGainIh = 12, kDGainHh = 16, kDGainC = 20, kDBiasC = 21;
// The order of kLayerNormVectors.
constexpr int kGainIh = 0, kGainHh = 1, kGainC = 2, kBiasC = 3;

struct NormalizedRow {
  __device__ explicit NormalizedRow(const Step& of)
      : step(of),
        input(moments_of(&Unit{of, blockIdx.x, 0}.slot(0), 4, of.hidden, kCellNormEpsilon)),
        state(moments_of(&Unit{of, blockIdx.x, 0}.slot(4), 4, of.hidden, kCellNormEpsilon)) {}

  template <class Body>
  __device__ void for_units(Body body) const {
    for (std::int64_t j = threadIdx.x; j < step.hidden; j += kBlock)
      body(Unit{step, blockIdx.x, j});
  }
  __device__ RowMoments moments_of_c() const {
    return moments_of(step.c + blockIdx.x * step.hidden, 1, step.hidden, kCellNormEpsilon);
  }
  __device__ LstmGates gates_of(const Unit& u) const {
    return {u, [&](int k) {
              const std::int64_t at = u.in_gate(k);
              return input.normalized(u.slot(k)) * step.vectors[kGainIh][at] + step.bias_ih[at] +
                     state.normalized(u.slot(4 + k)) * step.vectors[kGainHh][at] + step.bias_hh[at];
            }};
  }
  __device__ float squashed(const Unit& u, float normalized_c) const {
    return tanhf(normalized_c * step.vectors[kGainC][u.column] + step.vectors[kBiasC][u.column]);
  }

  const Step& step;
  RowMoments input, state;
};

__global__ void layer_norm_lstm_kernel(const __grid_constant__ Step step) {
  const NormalizedRow row(step);
  row.for_units([&](const Unit& u) {
    const auto [i, f, g, o] = row.gates_of(u);
    step.c[u.index()] = f * step.c_before[u.index()] + i * g;
    step.h[u.index()] = o;
  });
  const RowMoments of_c = row.moments_of_c();
  row.for_units([&](const Unit& u) {
    step.h[u.index()] *= row.squashed(u, of_c.normalized(step.c[u.index()]));
  });
}

// Going back through a norm needs two means over the row: of the gradient, and of its product with
// the normalised values. So each norm costs one more pass.
__global__ void layer_norm_lstm_backward_kernel(const __grid_constant__ Step step) {
  const NormalizedRow row(step);
  const RowMoments of_c = row.moments_of_c();
  float c_means[2] = {};
  row.for_units([&](const Unit& u) {
    const float c = of_c.normalized(step.c[u.index()]), value = row.squashed(u, c);
    const float o = row.gates_of(u).o, dh = u.take_dh(), gain = step.vectors[kGainC][u.column];
    const float dsum = dh * o * (1 - value * value);
    u.slot(kDBias + 3) = dh * value * o * (1 - o);
    u.slot(kDBiasC) = dsum;
    u.slot(kDGainC) = dsum * c;
    c_means[0] += dsum * gain;
    c_means[1] += dsum * gain * c;
  });
  sum_over_block(c_means, 1 / static_cast<float>(step.hidden));

  float means[4] = {};
  row.for_units([&](const Unit& u) {
    const LstmGates gate = row.gates_of(u);
    const float dnormalized = u.slot(kDBiasC) * step.vectors[kGainC][u.column];
    const float dc =
        step.dc[u.index()] +
        of_c.scale * (dnormalized - c_means[0] - of_c.normalized(step.c[u.index()]) * c_means[1]);
    u.slot(kDBias) = dc * gate.g * gate.i * (1 - gate.i);
    u.slot(kDBias + 1) = dc * step.c_before[u.index()] * gate.f * (1 - gate.f);
    u.slot(kDBias + 2) = dc * gate.i * (1 - gate.g * gate.g);
    step.dc[u.index()] = dc * gate.f;
    for (int k = 0; k < 4; ++k) {
      const float dsum = u.slot(kDBias + k);
      const float input = u.slot(kDGainIh + k) = dsum * row.input.normalized(u.slot(k));
      const float state = u.slot(kDGainHh + k) = dsum * row.state.normalized(u.slot(4 + k));
      means[0] += dsum * step.vectors[kGainIh][u.in_gate(k)];
      means[1] += input * step.vectors[kGainIh][u.in_gate(k)];
      means[2] += dsum * step.vectors[kGainHh][u.in_gate(k)];
      means[3] += state * step.vectors[kGainHh][u.in_gate(k)];
    }
  });
  sum_over_block(means, 1 / static_cast<float>(4 * step.hidden));

  row.for_units([&](const Unit& u) {
    for (int k = 0; k < 4; ++k) {
      const float dsum = u.slot(kDBias + k);
      u.slot(k) = row.input.scale * (dsum * step.vectors[kGainIh][u.in_gate(k)] - means[0] -
                                     row.input.normalized(u.slot(k)) * means[1]);
      u.slot(4 + k) = row.state.scale * (dsum * step.vectors[kGainHh][u.in_gate(k)] - means[2] -
                                         row.state.normalized(u.slot(4 + k)) * means[3]);
    }
  });
}

void forward_rows(CudaStream& stream, const Step& step) {
  run(stream, layer_norm_lstm_kernel, static_cast<unsigned>(step.streams), step);
}

void backward_rows(CudaStream& stream, const Step& step) {
  run(stream, layer_norm_lstm_backward_kernel, static_cast<unsigned>(step.streams), step);
}

}  // namespace

StepwiseCell stepwise_layer_norm_lstm() {
  return {kDBiasC + 1,
          {{forward_rows, backward_rows, 0, 4, StepStage::kState}},
          {kDBias, kDBias},
          {kDGainIh, kDGainHh, kDGainC, kDBiasC}};
}

}  // namespace cairnn::cuda
