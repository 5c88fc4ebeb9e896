#include <string>

#include "cairnn/core/error.h"
#include "rnn/layer.h"

namespace cairnn::cpu {
namespace {

class LayerStack final : public RnnPlan {
 public:
  LayerStack(const Gemm& gemm, const RnnSpec& spec) : spec_(spec), precision_(gemm.precision()) {
    layers_.reserve(spec.layers);
    RnnSpec each = spec;
    for (Index layer = 0; layer < spec.layers; ++layer) {
      layers_.emplace_back(gemm, each);
      each.input_size = spec.hidden_size;
      each.one_hot = false;
    }
    if (spec.training && spec.layers > 1) {
      between_ = Buffer(spec.steps * spec.streams, padded_stride(spec.hidden_size));
    }
  }

  RnnChoice choice() const override { return {"cpu", precision_}; }

  void set_weights(std::span<const RnnWeights> weights) override {
    for (Index layer = 0; layer < spec_.layers; ++layer) layers_[layer].set_weights(weights[layer]);
  }

  void forward(const Tensor& x, const RnnState& state, const Tensor& y) override {
    const Matrix c = describe(spec_.cell).has_cell_state ? matrix_of(state.c) : Matrix{};
    for (Index layer = 0; layer < spec_.layers; ++layer) {
      const Index row = layer * spec_.streams;
      layers_[layer].forward(input_of(layer, x), matrix_of(state.h).from(row), c.from(row),
                             layer + 1 == spec_.layers ? matrix_of(y) : Matrix{});
    }
  }

  void backward(const Tensor& x, const Tensor& /*y*/, const Tensor& dy, const Tensor& dx,
                std::span<const RnnWeights> gradients) override {
    if (!spec_.training) throw InputError("backward needs a recurrent plan made for training");
    const Matrix first_dx = spec_.one_hot ? Matrix{} : matrix_of(dx);
    for (Index layer = spec_.layers - 1; layer >= 0; --layer) {
      layers_[layer].backward(input_of(layer, x),
                              layer + 1 == spec_.layers ? matrix_of(dy) : between_.from(0),
                              layer == 0 ? first_dx : between_.from(0), gradients[layer]);
    }
  }

 private:
  RnnLayer::Input input_of(Index layer, const Tensor& x) const {
    if (layer > 0) return {.x = layers_[layer - 1].output()};
    if (spec_.one_hot) return {.ids = x.as<std::int32_t>()};
    return {.x = matrix_of(x)};
  }

  RnnSpec spec_;
  Precision precision_;
  std::vector<RnnLayer> layers_;
  /// The gradient between two layers. A layer is done with a row before it writes its own there.
  Buffer between_;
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
