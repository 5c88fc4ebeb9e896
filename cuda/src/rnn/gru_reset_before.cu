// The cell that cuDNN lacks, from cuBLAS products and our own kernels. Only the recurrent products
// stay in the time loop; the others are made once for the whole sequence.

#include <optional>
#include <vector>

#include "cairnn/core/error.h"
#include "kernels/common.cuh"
#include "rnn/cells.h"

namespace cairnn::cuda {
namespace {

/// One time step of a layer. Matrices are [batch, hidden] unless said.
struct GruStep {
  std::int64_t batch = 0;
  std::int64_t hidden = 0;
  /// [batch, 3 hidden]. In place, r, z and n go from products to activations to the products'
  /// gradients.
  float* gates = nullptr;
  const float* previous = nullptr;
};

enum GruGate { kReset, kUpdate, kCandidate };

/// Neighbouring hidden units of one sequence.
template <int kWidth>
struct GruUnits {
  static constexpr int kCount = kWidth;

  /// Their values in a [batch, hidden] matrix.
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
      step.batch, step.hidden, aligned,
      [&](auto width, std::int64_t sequence, std::int64_t column) {
        body(GruUnits<decltype(width)::value>{step.hidden, column, sequence * step.hidden + column,
                                              step.gates + sequence * 3 * step.hidden + column});
      });
}

/// Activates r and z, and writes r h.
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

/// Activates n, and writes the next state.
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

/// Finds the gradients of z and n. `dh` comes from the later step, and leaves as the part of the
/// previous state's gradient that passes through z h.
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

/// Finds the gradient of r from that of r h, and adds the rest of it to `dh`.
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

class ResetBeforeGru final : public RnnPlan {
 public:
  ResetBeforeGru(Context& context, const RnnSpec& spec)
      : context_(context),
        spec_(spec),
        rows_(spec.steps * spec.streams),
        dh_(new_matrix(spec.streams, spec.hidden_size)),
        dreset_h_(new_matrix(spec.streams, spec.hidden_size)),
        dbetween_(new_matrix(spec.training && spec.layers > 1 ? rows_ : 0, spec.hidden_size)) {
    for (std::int64_t i = 0; i < spec.layers; ++i) {
      layers_.push_back({{},
                         new_matrix(rows_, 3 * spec.hidden_size),
                         new_matrix(rows_, spec.hidden_size),
                         new_matrix(rows_ + spec.streams, spec.hidden_size)});
    }
    if (spec.one_hot) table_ = new_matrix(spec.input_size, spec.gate_units());
    // A plan's first pass may already be captured, and then cannot make the scratch space grow.
    if (spec.training) context.scratch<float>(column_sums_scratch(rows_, spec.gate_units()));
  }

  RnnChoice choice() const override {
    return {"stepwise", context_.precision(), context_.would_gain_from_tf32(spec_.hidden_size)};
  }

  void set_weights(std::span<const RnnWeights> weights) override {
    if (table_) transpose(context_, weights[0].weight_ih, *table_);
    for (std::size_t i = 0; i < layers_.size(); ++i) layers_[i].weights = weights[i];
  }

  void forward(const Tensor& x, const RnnState& state, const Tensor& y) override {
    const std::size_t state_bytes = spec_.streams * spec_.hidden_size * sizeof(float);
    for (std::int64_t i = 0; i < spec_.layers; ++i) {
      const Layer& layer = layers_[i];
      float* carried = at_step(state.h, i).data;
      context_.stream().copy(layer.states.data, carried, state_bytes);
      if (i == 0 && table_) {
        look_up(context_, *table_, x, {layer.gates.data, layer.gates.stride});
      } else {
        context_.multiply(Transpose::second, input_of(i, x), layer.weights.weight_ih,
                          Write::overwrite, layer.gates);
      }
      for (std::int64_t t = 0; t < spec_.steps; ++t) forward_step(layer, t);
      context_.stream().copy(carried, at_step(layer.states, spec_.steps).data, state_bytes);
    }
    context_.stream().copy(y.data, output_of(layers_.back()).data, y.bytes());
  }

  void backward(const Tensor& x, const Tensor& /*y*/, const Tensor& dy, const Tensor& dx,
                std::span<const RnnWeights> gradients) override {
    for (std::int64_t i = spec_.layers - 1; i >= 0; --i) {
      const Layer& layer = layers_[i];
      const Matrix doutput = i == spec_.layers - 1 ? Matrix(dy) : dbetween_;
      context_.stream().zero(dh_.data, dh_.rows * dh_.columns * sizeof(float));
      for (std::int64_t t = spec_.steps - 1; t >= 0; --t) backward_step(layer, t, doutput);
      add_recurrent_gradients(layer, gradients[i]);
      if (i == 0 && spec_.one_hot) {
        add_by_id(context_, x, {layer.gates.data, layer.gates.stride},
                  Table::of_columns(gradients[i].weight_ih));
        break;
      }
      context_.multiply(Transpose::first, layer.gates, input_of(i, x), Write::add,
                        gradients[i].weight_ih);
      if (i > 0 || dx) {
        context_.multiply(Transpose::none, layer.gates, layer.weights.weight_ih, Write::overwrite,
                          i > 0 ? dbetween_ : Matrix(dx));
      }
    }
  }

 private:
  struct Layer {
    RnnWeights weights;
    Matrix gates;    ///< see GruStep
    Matrix reset_h;  ///< r h
    Matrix states;   ///< the initial state, and then the output
  };

  Matrix new_matrix(std::int64_t rows, std::int64_t columns) {
    memory_.push_back(context_.gpu().allocate(rows * columns * sizeof(float)));
    return {reinterpret_cast<float*>(memory_.back().get()), rows, columns, columns};
  }

  Matrix at_step(const Matrix& sequence, std::int64_t t) const {
    return sequence.row_range(t * spec_.streams, spec_.streams);
  }
  Matrix output_of(const Layer& layer) const {
    return layer.states.row_range(spec_.streams, rows_);
  }
  Matrix input_of(std::int64_t layer, const Tensor& x) const {
    return layer == 0 ? Matrix(x) : output_of(layers_[layer - 1]);
  }

  /// A step is too small to fill a GPU, so every pack, wide or single, has a thread of its own.
  template <class Kernel, class... Arguments>
  void run_step(Kernel kernel, const Layer& layer, std::int64_t t, const Arguments&... arguments) {
    const GruStep step{spec_.streams, spec_.hidden_size, at_step(layer.gates, t).data,
                       at_step(layer.states, t).data};
    const std::int64_t packs = step.batch * step.hidden / (step.hidden % kWide == 0 ? kWide : 1);
    run(context_.stream(), kernel, blocks_for(packs), step, arguments...);
  }

  // r and z multiply h, and n multiplies r h, so each matrix is used in two parts.
  Matrix rz_columns(const Matrix& gates) const {
    return gates.column_range(0, 2 * spec_.hidden_size);
  }
  Matrix n_columns(const Matrix& gates) const {
    return gates.column_range(2 * spec_.hidden_size, spec_.hidden_size);
  }
  Matrix rz_rows(const Matrix& weight) const { return weight.row_range(0, 2 * spec_.hidden_size); }
  Matrix n_rows(const Matrix& weight) const {
    return weight.row_range(2 * spec_.hidden_size, spec_.hidden_size);
  }

  void forward_step(const Layer& layer, std::int64_t t) {
    const Matrix gates = at_step(layer.gates, t);
    const Matrix reset_h = at_step(layer.reset_h, t);
    const Matrix weight = layer.weights.weight_hh;
    context_.multiply(Transpose::second, at_step(layer.states, t), rz_rows(weight), Write::add,
                      rz_columns(gates));
    run_step(gru_gates_kernel, layer, t, layer.weights.bias_ih.as(), layer.weights.bias_hh.as(),
             reset_h.data);
    context_.multiply(Transpose::second, reset_h, n_rows(weight), Write::add, n_columns(gates));
    run_step(gru_output_kernel, layer, t, layer.weights.bias_ih.as(), layer.weights.bias_hh.as(),
             at_step(layer.states, t + 1).data);
  }

  void backward_step(const Layer& layer, std::int64_t t, const Matrix& doutput) {
    const Matrix dgates = at_step(layer.gates, t);
    const Matrix weight = layer.weights.weight_hh;
    run_step(gru_output_backward_kernel, layer, t, at_step(doutput, t).data, dh_.data);
    context_.multiply(Transpose::none, n_columns(dgates), n_rows(weight), Write::overwrite,
                      dreset_h_);
    run_step(gru_gates_backward_kernel, layer, t, dreset_h_.data, dh_.data);
    if (t > 0) {
      context_.multiply(Transpose::none, rz_columns(dgates), rz_rows(weight), Write::add, dh_);
    }
  }

  void add_recurrent_gradients(const Layer& layer, const RnnWeights& gradients) {
    context_.multiply(Transpose::first, rz_columns(layer.gates), layer.states.row_range(0, rows_),
                      Write::add, rz_rows(gradients.weight_hh));
    context_.multiply(Transpose::first, n_columns(layer.gates), layer.reset_h, Write::add,
                      n_rows(gradients.weight_hh));
    add_column_sums(context_, layer.gates, gradients.bias_ih.as());
    add_column_sums(context_, layer.gates, gradients.bias_hh.as());
  }

  Context& context_;
  RnnSpec spec_;
  std::int64_t rows_;
  std::vector<Memory> memory_;
  std::vector<Layer> layers_;
  std::optional<Matrix> table_;  ///< for one-hot input, the lowest weight_ih transposed
  Matrix dh_;
  Matrix dreset_h_;
  Matrix dbetween_;  ///< the gradient that passes from a layer to the one below
};

}  // namespace

std::unique_ptr<RnnPlan> make_reset_before_gru(Context& context, const RnnSpec& spec) {
  if (!spec.dropout.empty()) throw InputError("a gru_reset_before plan takes no dropout");
  return std::make_unique<ResetBeforeGru>(context, spec);
}

}  // namespace cairnn::cuda
