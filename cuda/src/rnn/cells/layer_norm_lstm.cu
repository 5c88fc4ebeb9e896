// The moments span a sequence's whole row. A thread keeps to its own units in every pass, so only
// the sums need a barrier, and sums that do not depend on each other share one.

#include "rnn/cells/make_kernels.cuh"

namespace cairnn::cuda {
namespace {

// The slots after the two products, where the backward pass leaves each vector's gradient.
constexpr int kDBias = 8, kDGainIh = 12, kDGainHh = 16, kDGainC = 20, kDBiasC = 21;
// The order of kLayerNormVectors.
constexpr int kGainIh = 0, kGainHh = 1, kGainC = 2, kBiasC = 3;

/// Of `kRuns` runs of `kParts` values a unit, which value(unit, run, part) gives.
template <int kRuns, int kParts, class Row, class Value>
__device__ void find_moments(Row& row, RowMoments (&moments)[kRuns], Value value) {
  const auto find_means = [&](float(&means)[kRuns], auto term) {
    row.for_units([&](auto& u) {
      for (int run = 0; run < kRuns; ++run) {
        for (int part = 0; part < kParts; ++part) means[run] += term(run, value(u, run, part));
      }
    });
    row.sum(means, 1 / static_cast<float>(kParts * row.hidden()));
  };
  float means[kRuns] = {}, variances[kRuns] = {};
  find_means(means, [](int, float x) { return x; });
  find_means(variances, [&](int run, float x) { return (x - means[run]) * (x - means[run]); });
  for (int run = 0; run < kRuns; ++run) {
    moments[run] = {means[run], 1 / sqrtf(variances[run] + kCellNormEpsilon)};
  }
}

template <class Row>
__device__ RowMoments moments_of_c(Row& row) {
  RowMoments moments[1];
  find_moments<1, 1>(row, moments, [](auto& u, int, int) { return u.c(); });
  return moments[0];
}

struct NormalizedProducts {
  template <class Row>
  __device__ explicit NormalizedProducts(Row& row) {
    RowMoments both[2];
    find_moments<2, 4>(row, both, [](auto& u, int run, int k) { return u.slot(4 * run + k); });
    input = both[0];
    state = both[1];
  }

  template <class U>
  __device__ LstmGates gates_of(U& u) const {
    return {u, [&](int k) {
              return input.normalized(u.slot(k)) * u.vector(kGainIh, k) + u.bias_ih(k) +
                     state.normalized(u.slot(4 + k)) * u.vector(kGainHh, k) + u.bias_hh(k);
            }};
  }

  RowMoments input, state;
};

template <class U>
__device__ float squashed(U& u, float normalized_c) {
  return tanhf(normalized_c * u.vector(kGainC, 0) + u.vector(kBiasC, 0));
}

struct LayerNormStage : Stage<0, 4> {
  static constexpr bool kSpansRow = true;

  template <class Row>
  __device__ static void forward(Row& row) {
    const NormalizedProducts products(row);
    row.for_units([&](auto& u) {
      const auto [i, f, g, o] = products.gates_of(u);
      u.c() = f * u.c_before() + i * g;
      u.h() = o;
    });
    const RowMoments of_c = moments_of_c(row);
    row.for_units([&](auto& u) { u.h() *= squashed(u, of_c.normalized(u.c())); });
  }

  // Going back through a norm needs two means over the row: of the gradient, and of its product
  // with the normalised values. So each norm costs one more pass.
  template <class Row>
  __device__ static void backward(Row& row) {
    const NormalizedProducts products(row);
    const RowMoments of_c = moments_of_c(row);
    float c_means[2] = {};
    row.for_units([&](auto& u) {
      const float c = of_c.normalized(u.c()), value = squashed(u, c);
      const float o = products.gates_of(u).o, dh = u.take_dh(), gain = u.vector(kGainC, 0);
      const float dsum = dh * o * (1 - value * value);
      u.slot(kDBias + 3) = dh * value * o * (1 - o);
      u.slot(kDBiasC) = dsum;
      u.slot(kDGainC) = dsum * c;
      c_means[0] += dsum * gain;
      c_means[1] += dsum * gain * c;
    });
    row.sum(c_means, 1 / static_cast<float>(row.hidden()));

    float means[4] = {};
    row.for_units([&](auto& u) {
      const LstmGates gate = products.gates_of(u);
      const float dnormalized = u.slot(kDBiasC) * u.vector(kGainC, 0);
      const float dc =
          u.dc() + of_c.scale * (dnormalized - c_means[0] - of_c.normalized(u.c()) * c_means[1]);
      u.slot(kDBias) = dc * gate.g * gate.i * (1 - gate.i);
      u.slot(kDBias + 1) = dc * u.c_before() * gate.f * (1 - gate.f);
      u.slot(kDBias + 2) = dc * gate.i * (1 - gate.g * gate.g);
      u.dc() = dc * gate.f;
      for (int k = 0; k < 4; ++k) {
        const float dsum = u.slot(kDBias + k);
        const float input = u.slot(kDGainIh + k) = dsum * products.input.normalized(u.slot(k));
        const float state = u.slot(kDGainHh + k) = dsum * products.state.normalized(u.slot(4 + k));
        means[0] += dsum * u.vector(kGainIh, k);
        means[1] += input * u.vector(kGainIh, k);
        means[2] += dsum * u.vector(kGainHh, k);
        means[3] += state * u.vector(kGainHh, k);
      }
    });
    row.sum(means, 1 / static_cast<float>(4 * row.hidden()));

    row.for_units([&](auto& u) {
      const RowMoments &input = products.input, &state = products.state;
      for (int k = 0; k < 4; ++k) {
        const float dsum = u.slot(kDBias + k);
        u.slot(k) = input.scale * (dsum * u.vector(kGainIh, k) - means[0] -
                                   input.normalized(u.slot(k)) * means[1]);
        u.slot(4 + k) = state.scale * (dsum * u.vector(kGainHh, k) - means[2] -
                                       state.normalized(u.slot(4 + k)) * means[3]);
      }
    });
  }
};

}  // namespace

CellKernels layer_norm_lstm_kernels() {
  // Its equations need more registers than the other cells'.
  CellKernels kernels =
      make_kernels<Cell::layer_norm_lstm, kDBiasC + 1, kUsualHeldTiles - 1, LayerNormStage>();
  kernels.bias_slots = {kDBias, kDBias};
  kernels.vector_slots = {kDGainIh, kDGainHh, kDGainC, kDBiasC};
  return kernels;
}

}  // namespace cairnn::cuda
