#include <optional>
#include <utility>
#include <vector>

#include "rnn/cells.h"
#include "rnn/cudnn_layers.h"
#include "rnn/input_table.h"

namespace cairnn::cuda {
namespace {

using Side = CudnnStack::Side;
using Space = CudnnStack::Space;

// cuDNN multiplies its input by a matrix even when that is one-hot. Once the vocabulary is wider
// than the gates, it is cheaper to look the products up and pass them through an identity matrix,
// and then the cost no longer grows with the vocabulary.
bool looks_up(const RnnSpec& spec) { return spec.one_hot && spec.input_size > spec.gate_units(); }

RnnSpec with_dense_input(RnnSpec spec) {
  if (looks_up(spec)) spec.input_size = spec.gate_units();
  spec.one_hot = false;
  return spec;
}

BlockCopy into_stack(const Tensor& from, const Place& to) {
  return {Place::of(from), to, from.rows(), from.columns()};
}

/// Moves the caller's fp32 tensors in and out of cuDNN's buffers, one launch each way.
class CudnnRnn final : public RnnPlan {
 public:
  CudnnRnn(Context& context, const RnnSpec& spec, const RnnMethod& method)
      : context_(context),
        spec_(spec),
        method_(method),
        layers_(context, with_dense_input(spec), method) {
    weight_gates_ = find_gates(Space::weights);
    if (spec.training) gradient_gates_ = find_gates(Space::gradients);
    if (looks_up(spec)) {
      table_.emplace(context, spec);
      pass_input_through();
    }
    copies_.reserve(2 * weight_gates_.size() + method.chunks + 1);
  }

  RnnChoice choice() const override {
    return {std::string(name_of(method_.algorithm)), method_.precision,
            context_.would_gain_from_tf32(spec_.hidden_size)};
  }

  void set_weights(std::span<const RnnWeights> weights) override {
    if (table_) table_->set(weights[0].weight_ih);
    list_gate_copies(weights, weight_gates_);
    copy_blocks(context_, copies_);
  }

  void forward(const Tensor& x, const RnnState& state, const Tensor& y) override {
    const Place& input = layers_.stacks().front().x;
    copies_.clear();
    list_state_copies(state, &CudnnStack::initial_state);
    if (table_) {
      table_->look_up(x, input);
    } else if (spec_.one_hot) {
      one_hot(context_, x, input);
    } else {
      copies_.push_back(into_stack(x, input));
    }
    copy_blocks(context_, copies_);

    layers_.forward();

    copies_.clear();
    list_output_copies(y, &CudnnStack::Chunk::y);
    list_state_copies(state, &CudnnStack::final_state);
    copy_out(Write::overwrite);
  }

  void backward(const Tensor& x, const Tensor& /*y*/, const Tensor& dy, const Tensor& dx,
                std::span<const RnnWeights> gradients) override {
    copies_.clear();
    list_output_copies(dy, &CudnnStack::Chunk::dy);
    copy_blocks(context_, copies_);

    layers_.backward();

    list_gate_copies(gradients, gradient_gates_);
    copy_out(Write::add);
    const Place& dinput = layers_.stacks().front().dx;
    if (table_) {
      add_by_id(context_, x, dinput, Table::of_columns(gradients[0].weight_ih));
    } else if (dx && !spec_.one_hot) {
      copies_ = {into_stack(dx, dinput)};
      copy_out(Write::overwrite);
    }
  }

 private:
  struct ListedGate {
    std::int64_t layer;
    Side side;
    std::int64_t index;
    CudnnStack::Gate places;
  };

  std::vector<ListedGate> find_gates(Space space) const {
    std::vector<ListedGate> gates;
    for (std::int64_t layer = 0; layer < spec_.layers; ++layer) {
      for (const Side side : {Side::input, Side::recurrent}) {
        for (std::int64_t index = 0; index < describe(spec_.cell).gates; ++index) {
          gates.push_back({layer, side, index, layers_.gate(space, layer, side, index)});
        }
      }
    }
    return gates;
  }

  bool is_identity(const ListedGate& gate) const {
    return table_ && gate.layer == 0 && gate.side == Side::input;
  }

  void pass_input_through() {
    for (const ListedGate& gate : weight_gates_) {
      if (!is_identity(gate)) continue;
      set_diagonal(context_, gate.places.matrix.at(0, gate.index * spec_.hidden_size),
                   spec_.hidden_size);
    }
  }

  void list_gate_copies(std::span<const RnnWeights> layers, const std::vector<ListedGate>& gates) {
    const std::int64_t hidden = spec_.hidden_size;
    copies_.clear();
    for (const ListedGate& gate : gates) {
      const RnnWeights& layer = layers[gate.layer];
      const Tensor& matrix = gate.side == Side::input ? layer.weight_ih : layer.weight_hh;
      const Tensor& bias = gate.side == Side::input ? layer.bias_ih : layer.bias_hh;
      const std::int64_t first = gate.index * hidden;
      copies_.push_back(into_stack(bias.view(first, {hidden}), gate.places.bias));
      if (is_identity(gate)) continue;
      const Tensor rows = matrix.view(first * matrix.columns(), {hidden, matrix.columns()});
      copies_.push_back(into_stack(rows, gate.places.matrix));
    }
  }

  template <class Which>
  void list_state_copies(const RnnState& state, Which which) {
    const Shape part{spec_.layers / std::ssize(layers_.stacks()), spec_.streams, spec_.hidden_size};
    std::int64_t first = 0;
    for (const CudnnStack& stack : layers_.stacks()) {
      const CudnnStack::State& places = (stack.*which)();
      copies_.push_back(into_stack(state.h.view(first, part), places.h));
      if (places.c.data != nullptr)
        copies_.push_back(into_stack(state.c.view(first, part), places.c));
      first += part.elements();
    }
  }

  void list_output_copies(const Tensor& sequence, Place CudnnStack::Chunk::*which) {
    const std::int64_t step_size = spec_.streams * spec_.hidden_size;
    for (std::int64_t index = 0; index < layers_.chunks(); ++index) {
      const CudnnStack::Chunk& chunk = layers_.stacks().back().chunk(index);
      const Shape part{chunk.steps, spec_.streams, spec_.hidden_size};
      copies_.push_back(
          into_stack(sequence.view(chunk.first_step * step_size, part), chunk.*which));
    }
  }

  /// Makes the listed copies the other way round.
  void copy_out(Write write) {
    for (BlockCopy& copy : copies_) std::swap(copy.from, copy.to);
    copy_blocks(context_, copies_, write);
  }

  Context& context_;
  RnnSpec spec_;
  RnnMethod method_;
  CudnnLayers layers_;
  std::optional<InputTable> table_;
  std::vector<ListedGate> weight_gates_;
  std::vector<ListedGate> gradient_gates_;
  std::vector<BlockCopy> copies_;
};

}  // namespace

std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        const RnnMethod& method) {
  return std::make_unique<CudnnRnn>(context, spec, method);
}

}  // namespace cairnn::cuda
