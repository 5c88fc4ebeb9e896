// The recurrent layers of a plan, as cuDNN calls. Without dropout one call covers them all, and
// cuDNN overlaps them. Its own dropout has masks that no other device could repeat, so with dropout
// each layer is a call, and our kernel lies between two. A wavefront wins the overlap back: time is
// cut into chunks, each layer has a stream, and it starts on a chunk once the layer below is done
// with that one.
//
// Invariant: each pass starts from the compute stream and ends with that stream following all the
// others, so to the caller, and to a capture, it is work on the compute stream.

#include <utility>
#include <vector>

#include "rnn/cells.h"
#include "rnn/cudnn_stack.h"

namespace cairnn::cuda {
namespace {

using Side = CudnnStack::Side;
using Space = CudnnStack::Space;

// cuDNN multiplies its input by a matrix even when that is one-hot. Once the vocabulary is wider
// than the gates, it is cheaper to look the products up and pass them through an identity matrix,
// and then the cost no longer grows with the vocabulary.
bool looks_up(const RnnSpec& spec) { return spec.one_hot && spec.input_size > spec.gate_units(); }

BlockCopy into_stack(const Tensor& from, const MatrixView& to) {
  return {MatrixView::of(from), to, from.rows(), from.columns()};
}

/// Moves the caller's fp32 tensors in and out of cuDNN's buffers, one launch each way.
class CudnnRnn final : public RnnPlan {
 public:
  CudnnRnn(Context& context, const RnnSpec& spec, const RnnMethod& method)
      : context_(context), spec_(spec), method_(method) {
    const std::size_t count = spec.dropout.size() + 1;
    RnnSpec part = spec;
    part.layers = spec.layers / static_cast<std::int64_t>(count);
    if (looks_up(spec)) part.input_size = spec.gate_units();
    stacks_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      stacks_.emplace_back(context, context.cudnn_stream(method.chunks > 1 ? i : 0), part, method);
      part.input_size = spec.hidden_size;
    }
    weight_gates_ = find_gates(Space::weights);
    if (spec.training) gradient_gates_ = find_gates(Space::gradients);
    if (looks_up(spec)) prepare_look_up();
    copies_.reserve(2 * weight_gates_.size() + method.chunks + 1);
  }

  RnnChoice choice() const override {
    return {std::string(name_of(method_.algorithm)), method_.precision,
            context_.would_gain_from_tf32(spec_.hidden_size)};
  }

  void set_weights(std::span<const RnnWeights> weights) override {
    if (table_) transpose(context_, weights[0].weight_ih, table_);
    list_gate_copies(weights, weight_gates_);
    copy_blocks(context_, copies_);
  }

  void forward(const Tensor& x, const RnnState& state, const Tensor& y) override {
    const MatrixView& input = stacks_.front().x;
    copies_.clear();
    list_state_copies(state, /*chunks_done=*/0);
    if (table_) {
      look_up(context_, table_, x, input);
    } else if (spec_.one_hot) {
      one_hot(context_, x, input);
    } else {
      copies_.push_back(into_stack(x, input));
    }
    copy_blocks(context_, copies_);

    run_forward();

    copies_.clear();
    list_output_copies(y, &CudnnStack::Chunk::y);
    list_state_copies(state, method_.chunks);
    copy_out(Write::overwrite);
  }

  void backward(const Tensor& x, const Tensor& /*y*/, const Tensor& dy, const Tensor& dx,
                std::span<const RnnWeights> gradients) override {
    copies_.clear();
    list_output_copies(dy, &CudnnStack::Chunk::dy);
    copy_blocks(context_, copies_);

    run_backward();

    list_gate_copies(gradients, gradient_gates_);
    copy_out(Write::add);
    const MatrixView& dinput = stacks_.front().dx;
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
    CudnnStack::Gate views;
  };

  /// From the lowest stack's x and all initial states, to the highest one's y and all final states.
  /// A stream is followed as far as it has been filled, so the calls are queued chunk by chunk.
  void run_forward() {
    for (std::int64_t chunk = 0; chunk < method_.chunks; ++chunk) {
      stacks_.front().forward(chunk);
      for (std::size_t i = 1; i < stacks_.size(); ++i) {
        const CudnnStack& below = stacks_[i - 1];
        CudnnStack& stack = stacks_[i];
        stack.stream().follow(below.stream());
        drop(stack.stream(), i - 1, stack.chunk(chunk), below.chunk(chunk).y, stack.chunk(chunk).x);
        stack.forward(chunk);
      }
    }
    context_.stream().follow(stacks_.back().stream());
  }

  /// From the highest stack's dy, to the lowest one's dx and all gradients.
  void run_backward() {
    stacks_.back().stream().follow(context_.stream());
    for (std::int64_t chunk = method_.chunks - 1; chunk >= 0; --chunk) {
      stacks_.back().backward_data(chunk);
      for (std::size_t i = stacks_.size() - 1; i-- > 0;) {
        const CudnnStack& above = stacks_[i + 1];
        CudnnStack& stack = stacks_[i];
        stack.stream().follow(above.stream());
        drop(stack.stream(), i, stack.chunk(chunk), above.chunk(chunk).dx, stack.chunk(chunk).dy);
        stack.backward_data(chunk);
      }
    }
    // The upper layers finish first, and find their gradients while the lower ones catch up.
    for (CudnnStack& stack : stacks_) stack.backward_weights();
    for (const CudnnStack& stack : stacks_) context_.stream().follow(stack.stream());
  }

  /// Applies the mask between stack `lower` and the next, on the stream of the one that reads `to`.
  void drop(CudaStream& stream, std::size_t lower, const CudnnStack::Chunk& chunk,
            const MatrixView& from, const MatrixView& to) const {
    dropout(stream, spec_.dropout[lower], {chunk.steps, spec_.streams, spec_.hidden_size},
            chunk.first_step, from, to);
  }

  std::vector<ListedGate> find_gates(Space space) const {
    const std::int64_t depth = spec_.layers / std::ssize(stacks_);
    std::vector<ListedGate> gates;
    for (std::int64_t layer = 0; layer < spec_.layers; ++layer) {
      for (const Side side : {Side::input, Side::recurrent}) {
        for (std::int64_t index = 0; index < describe(spec_.cell).gates; ++index) {
          gates.push_back(
              {layer, side, index, stacks_[layer / depth].gate(space, layer % depth, side, index)});
        }
      }
    }
    return gates;
  }

  bool is_identity(const ListedGate& gate) const {
    return table_ && gate.layer == 0 && gate.side == Side::input;
  }

  void prepare_look_up() {
    table_.shape = {spec_.input_size, spec_.gate_units()};
    table_memory_ = context_.gpu().allocate(table_.bytes());
    table_.data = table_memory_.get();
    for (const ListedGate& gate : weight_gates_) {
      if (!is_identity(gate)) continue;
      set_diagonal(context_, gate.views.matrix.at(0, gate.index * spec_.hidden_size),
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
      copies_.push_back(into_stack(bias.view(first, {hidden}), gate.views.bias));
      if (is_identity(gate)) continue;
      const Tensor rows = matrix.view(first * matrix.columns(), {hidden, matrix.columns()});
      copies_.push_back(into_stack(rows, gate.views.matrix));
    }
  }

  void list_state_copies(const RnnState& state, std::int64_t chunks_done) {
    const Shape part{spec_.layers / std::ssize(stacks_), spec_.streams, spec_.hidden_size};
    std::int64_t first = 0;
    for (const CudnnStack& stack : stacks_) {
      const CudnnStack::State& views = stack.state_after(chunks_done);
      copies_.push_back(into_stack(state.h.view(first, part), views.h));
      if (views.c.data != nullptr)
        copies_.push_back(into_stack(state.c.view(first, part), views.c));
      first += part.elements();
    }
  }

  void list_output_copies(const Tensor& sequence, MatrixView CudnnStack::Chunk::*which) {
    const std::int64_t per_step = spec_.streams * spec_.hidden_size;
    for (std::int64_t index = 0; index < method_.chunks; ++index) {
      const CudnnStack::Chunk& chunk = stacks_.back().chunk(index);
      const Shape part{chunk.steps, spec_.streams, spec_.hidden_size};
      copies_.push_back(into_stack(sequence.view(chunk.first_step * per_step, part), chunk.*which));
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
  std::vector<CudnnStack> stacks_;  ///< from the lowest up, with equally many layers each
  Tensor table_;                    ///< if it looks up, the lowest weight_ih transposed
  Memory table_memory_;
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
