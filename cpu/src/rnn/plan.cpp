#include <string>

#include "cairnn/core/error.h"
#include "rnn/layer_pass.h"

namespace cairnn::cpu {
namespace {

class StackPass final : public RnnPass {
 public:
  StackPass(const RnnSpec& spec, const std::vector<RnnLayer>& layers) : spec_(spec) {
    passes_.reserve(layers.size());
    for (const RnnLayer& layer : layers) {
      passes_.emplace_back(layer, std::ssize(passes_) % spec.directions() == 1);
    }
    const auto add_buffers = [&](std::vector<Buffer>& buffers, Index count) {
      while (std::ssize(buffers) < count) {
        buffers.emplace_back(spec.steps * spec.streams,
                             padded_stride(spec.directions() * spec.width()));
      }
    };
    if (!spec.is_plain()) add_buffers(outputs_, spec.layers - 1);
    if (spec.training) add_buffers(between_, std::min(spec.directions(), spec.layers - 1));
  }

  void forward(const RnnCall& call) override {
    require_fit(spec_, call);
    for (Index index = 0; index < std::ssize(passes_); ++index) {
      const Index layer = index / spec_.directions();
      const Matrix lower = layer < std::ssize(outputs_) ? outputs_[layer].from(0) : Matrix{};
      const Matrix y = layer + 1 == spec_.layers ? matrix_of(call.y) : lower;
      passes_[index].forward(call, input_of(layer, call.x), part_of(call.initial, index),
                             part_of(call.last, index), y.from(0, column_of(index)));
    }
    zero_padding(call, call.y);
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    if (!spec_.training) throw InputError("backward needs a recurrent plan made for training");
    const Tensor dx = spec_.one_hot ? Tensor{} : gradients.x;
    const auto below = [&](Index layer) {
      return layer == 0 ? matrix_of(dx) : between_[layer % between_.size()].from(0);
    };
    for (Index layer = spec_.layers - 1; layer >= 0; --layer) {
      const Matrix dy = layer + 1 == spec_.layers ? matrix_of(gradients.y) : below(layer + 1);
      for (Index way = 0; way < spec_.directions(); ++way) {
        const Index index = layer * spec_.directions() + way;
        passes_[index].backward(
            input_of(layer, call.x),
            {dy.from(0, column_of(index)), below(layer), part_of(gradients.initial, index),
             part_of(gradients.last, index), gradients.weights[index]});
      }
    }
    if (dx) zero_padding(call, dx);
  }

 private:
  Index column_of(Index index) const { return index % spec_.directions() * spec_.width(); }

  static LayerPass::State part_of(const RnnState& state, Index index) {
    return {matrix_of(state.h).from(index * state.h.shape[1]),
            matrix_of(state.c).from(index * state.c.shape[1])};
  }

  LayerPass::Input input_of(Index layer, const Tensor& x) const {
    if (layer > 0)
      return {outputs_.empty() ? passes_[layer - 1].output() : outputs_[layer - 1].from(0)};
    if (spec_.one_hot) return {.ids = x.as<std::int32_t>()};
    return {.x = matrix_of(x)};
  }

  static void zero_padding(const RnnCall& call, const Tensor& sequences) {
    const Index steps = sequences.shape[0], streams = sequences.shape[1];
    for (Index stream = 0; call.lengths && stream < streams; ++stream) {
      for (Index t = std::max(call.lengths.as<std::int32_t>()[stream], 0); t < steps; ++t) {
        zero_rows(matrix_of(sequences).from(t * streams + stream), 1, sequences.columns());
      }
    }
  }

  const RnnSpec& spec_;
  std::vector<LayerPass> passes_;
  /// Each lower layer's y. A plain stack has none: it reads a layer's own activations.
  std::vector<Buffer> outputs_;
  /// The gradient between two layers. One direction is done with a row before it writes its own
  /// there, but two directions need two buffers that take turns.
  std::vector<Buffer> between_;
};

class LayerStack final : public RnnPlan {
 public:
  LayerStack(const Gemm& gemm, const RnnSpec& spec) : spec_(spec), precision_(gemm.precision()) {
    layers_.reserve(spec.layers * spec.directions());
    for (Index index = 0; index < spec.layers * spec.directions(); ++index) {
      layers_.emplace_back(gemm, spec.layer(index / spec.directions()));
    }
  }

  RnnChoice choice() const override { return {"cpu", precision_}; }

  void set_weights(std::span<const RnnWeights> weights) override {
    for (std::size_t i = 0; i < layers_.size(); ++i) layers_[i].set_weights(weights[i]);
  }

  std::unique_ptr<RnnPass> make_pass() override {
    return std::make_unique<StackPass>(spec_, layers_);
  }

 private:
  RnnSpec spec_;
  Precision precision_;
  std::vector<RnnLayer> layers_;
};

}  // namespace

std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec) {
  if (std::min({spec.input_size, spec.hidden_size, spec.layers, spec.steps, spec.streams}) < 1) {
    throw InputError("a recurrent plan's sizes must all be at least 1");
  }
  if (!spec.dropout.empty()) throw InputError("cpu: a recurrent plan takes no dropout");
  if (Gemm::most_rows(spec.gate_units()) < 1) {
    throw InputError("cpu: a hidden size of " + std::to_string(spec.hidden_size) +
                     " is too large; use fewer units");
  }
  return std::make_unique<LayerStack>(gemm, spec);
}

}  // namespace cairnn::cpu
