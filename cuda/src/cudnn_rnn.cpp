#include "cudnn_rnn.h"

#include <utility>
#include <vector>

#include "cudnn_stack.h"

namespace cairnn::cuda {
namespace {

using Side = CudnnStack::Side;
using Space = CudnnStack::Space;

// cuDNN multiplies its input by a matrix even when that is one-hot. Once the vocabulary is wider
// than the gates, it is cheaper to look the products up and pass them through an identity matrix,
// and then the cost no longer grows with the vocabulary.
bool looks_up(const RnnSpec& spec) {
  return spec.one_hot && spec.input_size > gate_count(spec.cell) * spec.hidden_size;
}

// Tensor cores want multiples of 8. The columns that are added stay zero.
std::int64_t input_width(const RnnSpec& spec) {
  const std::int64_t size =
      looks_up(spec) ? gate_count(spec.cell) * spec.hidden_size : spec.input_size;
  return (size + 7) / 8 * 8;
}

Place place_of(const Tensor& tensor) { return {tensor.data, tensor.columns()}; }

BlockCopy into_stack(const Tensor& from, const Place& to) {
  return {place_of(from), to, from.rows(), from.columns()};
}

BlockCopy out_of_stack(const Place& from, const Tensor& to) {
  return {from, place_of(to), to.rows(), to.columns()};
}

/// Moves the caller's fp32 tensors in and out of a CudnnStack, one launch each way.
class CudnnRnn final : public RnnPlan {
 public:
  CudnnRnn(Context& context, const RnnSpec& spec, cudnnRNNAlgo_t algorithm)
      : context_(context), spec_(spec), stack_(context, spec, input_width(spec), algorithm) {
    weight_gates_ = find_gates(Space::weights);
    if (spec.training) gradient_gates_ = find_gates(Space::gradients);
    if (looks_up(spec)) pass_input_through();
    constexpr std::size_t kOtherCopies = 3;
    copies_.reserve(2 * weight_gates_.size() + kOtherCopies);
  }

  void set_weights(std::span<const RnnWeights> weights) override {
    table_ = Table::of_columns(weights[0].weight_ih);
    list_gate_copies(weights, weight_gates_);
    copy_blocks(context_, copies_);
  }

  void forward(const Tensor& x, const RnnState& state, const Tensor& y) override {
    const bool has_c = spec_.cell == Cell::lstm;
    copies_ = {into_stack(state.h, stack_.hx)};
    if (has_c) copies_.push_back(into_stack(state.c, stack_.cx));
    if (looks_up(spec_)) {
      look_up(context_, table_, x, stack_.x);
    } else if (spec_.one_hot) {
      one_hot(context_, x, stack_.x);
    } else {
      copies_.push_back(into_stack(x, stack_.x));
    }
    copy_blocks(context_, copies_);

    stack_.forward();

    copies_ = {out_of_stack(stack_.y, y), out_of_stack(stack_.hy, state.h)};
    if (has_c) copies_.push_back(out_of_stack(stack_.cy, state.c));
    copy_blocks(context_, copies_);
  }

  void backward(const Tensor& x, const Tensor& /*y*/, const Tensor& dy, const Tensor& dx,
                std::span<const RnnWeights> gradients) override {
    copies_ = {into_stack(dy, stack_.dy)};
    copy_blocks(context_, copies_);

    stack_.backward();

    list_gate_copies(gradients, gradient_gates_);
    for (BlockCopy& copy : copies_) std::swap(copy.from, copy.to);
    copy_blocks(context_, copies_, Write::add);
    if (looks_up(spec_)) {
      add_by_id(context_, x, stack_.dx, Table::of_columns(gradients[0].weight_ih));
    } else if (dx && !spec_.one_hot) {
      copies_ = {out_of_stack(stack_.dx, dx)};
      copy_blocks(context_, copies_);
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
        for (std::int64_t index = 0; index < gate_count(spec_.cell); ++index) {
          gates.push_back({layer, side, index, stack_.gate(space, layer, side, index)});
        }
      }
    }
    return gates;
  }

  bool is_identity(const ListedGate& gate) const {
    return looks_up(spec_) && gate.layer == 0 && gate.side == Side::input;
  }

  void pass_input_through() {
    for (const ListedGate& gate : weight_gates_) {
      if (!is_identity(gate)) continue;
      Place block = gate.places.matrix;
      block.data = static_cast<std::byte*>(block.data) +
                   gate.index * spec_.hidden_size * size_of(block.element);
      set_diagonal(context_, block, spec_.hidden_size);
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

  Context& context_;
  RnnSpec spec_;
  CudnnStack stack_;
  std::vector<ListedGate> weight_gates_;
  std::vector<ListedGate> gradient_gates_;
  Table table_;
  std::vector<BlockCopy> copies_;
};

}  // namespace

std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        cudnnRNNAlgo_t algorithm) {
  return std::make_unique<CudnnRnn>(context, spec, algorithm);
}

}  // namespace cairnn::cuda
