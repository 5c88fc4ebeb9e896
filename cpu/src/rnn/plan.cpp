#include "rnn/stack.h"

namespace cairnn::cpu {
namespace {

class StackPass final : public RnnPass {
 public:
  StackPass(const RnnSpec& spec, const std::vector<RnnLayer>& layers) : spec_(spec) {
    const Extent extent{spec.steps, spec.streams, spec.steps * spec.streams,
                        !spec.ragged && !spec.resets};
    activations_.reserve(layers.size());
    passes_.reserve(layers.size());
    for (const RnnLayer& layer : layers) {
      const bool reverse = std::ssize(passes_) % spec.directions() == 1;
      // Going backwards there is one chunk, as in release 0.1, whose runs resume with its rounding.
      const LayerPass::Options options{
          .extent = extent,
          .reverse = reverse,
          .forward_rows =
              layer.spec.one_hot && spec.training
                  ? extent.rows
                  : chunk_rows_for(extent, kChunkRowsPerTask * layer.gemm.team().size()),
          .backward_rows = extent.rows,
          .gathers = reverse || !extent.is_direct};
      activations_.emplace_back(layer.gemm.simd(), layer.spec, extent, options.forward_rows,
                                heap());
      passes_.emplace_back(layer, layer.gemm, activations_.back(), options);
    }
    const auto add_buffers = [&](std::vector<Buffer>& buffers, Index count) {
      while (std::ssize(buffers) < count) {
        buffers.emplace_back(extent.rows, padded_stride(spec.directions() * spec.width()));
      }
    };
    if (!spec.is_plain() || !spec.training) add_buffers(outputs_, spec.layers - 1);
    if (spec.training) add_buffers(between_, std::min(spec.directions(), spec.layers - 1));
  }

  void forward(const RnnCall& call) override {
    require_fit(spec_, call);
    const Batch batch{call.x.shape[0], call.x.shape[1], call.lengths.as<std::int32_t>(),
                      call.resets.as<std::int32_t>()};
    for (Index index = 0; index < std::ssize(passes_); ++index) {
      const Index layer = index / spec_.directions();
      const Matrix lower = layer < std::ssize(outputs_) ? outputs_[layer].from(0) : Matrix{};
      const Matrix y = layer + 1 == spec_.layers ? matrix_of(call.y) : lower;
      passes_[index].arrange(batch, {.count = batch.streams}, !call.initial.h);
      passes_[index].forward(input_of(layer, call.x),
                             state_of(call.initial.h, call.initial.c, index),
                             state_of(call.last.h, call.last.c, index),
                             columns_of(time_major(y, batch.streams), spec_, index));
    }
    zero_padding(call, call.y);
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    if (!spec_.training) throw InputError("backward needs a recurrent plan made for training");
    const Tensor dx = spec_.one_hot ? Tensor{} : gradients.x;
    const auto below = [&](Index layer) {
      const Matrix rows = layer == spec_.layers ? matrix_of(gradients.y)
                          : layer == 0          ? matrix_of(dx)
                                                : between_[layer % between_.size()].from(0);
      return time_major(rows, call.x.shape[1]);
    };
    for (Index layer = spec_.layers - 1; layer >= 0; --layer) {
      for (Index way = 0; way < spec_.directions(); ++way) {
        const Index index = layer * spec_.directions() + way;
        passes_[index].backward(
            input_of(layer, call.x),
            {columns_of(below(layer + 1), spec_, index), below(layer),
             state_of(gradients.initial.h, gradients.initial.c, index),
             state_of(gradients.last.h, gradients.last.c, index), gradients.weights[index]});
      }
    }
    if (dx) zero_padding(call, dx);
  }

 private:
  LayerPass::Input input_of(Index layer, const Tensor& x) const {
    if (layer == 0 && spec_.one_hot) return {.ids = x.as<std::int32_t>()};
    if (layer > 0 && outputs_.empty()) return {.rows = activations_[layer - 1].h.from(x.shape[1])};
    return {.x = time_major(layer == 0 ? matrix_of(x) : outputs_[layer - 1].from(0), x.shape[1])};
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
  std::vector<Activations> activations_;
  std::vector<LayerPass> passes_;
  /// Each lower layer's y. In training, a plain stack reads a layer's own activations instead.
  std::vector<Buffer> outputs_;
  /// The gradient between two layers. One direction is done with a row before it writes its own
  /// there, but two directions need two buffers that take turns.
  std::vector<Buffer> between_;
};

class LayerStack final : public RnnPlan {
 public:
  LayerStack(const Gemm& gemm, const RnnSpec& spec) : spec_(spec), gemm_(gemm) {
    const LayerUse use{.backward = spec.training, .input_gradient = spec.training};
    layers_.reserve(spec.layers * spec.directions());
    for (Index index = 0; index < spec.layers * spec.directions(); ++index) {
      layers_.emplace_back(gemm, spec.layer(index / spec.directions()), use);
    }
  }

  RnnChoice choice() const override { return {"cpu", gemm_.precision()}; }

  void set_weights(std::span<const RnnWeights> weights) override {
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      layers_[i].set_weights(weights[i], gemm_.team());
    }
  }

  std::unique_ptr<RnnPass> make_pass() override {
    return std::make_unique<StackPass>(spec_, layers_);
  }

 private:
  RnnSpec spec_;
  const Gemm& gemm_;
  std::vector<RnnLayer> layers_;
};

}  // namespace

std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec) {
  require_runnable(spec);
  if (!spec.dropout.empty()) throw InputError("cpu: a recurrent plan takes no dropout");
  return std::make_unique<LayerStack>(gemm, spec);
}

}  // namespace cairnn::cpu
