// The recurrent layers of a plan, as cuDNN calls. Without dropout one call covers them all, and
// cuDNN overlaps them. Its own dropout has masks that no other device could repeat, so with dropout
// each layer is a call, and our kernel lies between two. A wavefront wins the overlap back: time is
// cut into chunks, each layer has a stream, and it starts on a chunk once the layer below is done
// with that one.
//
// With lengths, the input gains a column that is 1 in padding. Its fixed weights there saturate an
// LSTM's gates, so that c, and its gradient, pass through the padding unchanged.
//
// Invariant: each pass starts from the compute stream and ends with that stream following all the
// others, so to the caller, and to a capture, it is work on the compute stream.

#include <utility>
#include <vector>

#include "kernels/sequences.h"
#include "rnn/cells.h"
#include "rnn/cudnn_stack.h"

namespace cairnn::cuda {
namespace {

using Space = CudnnLayers::Space;

// cuDNN multiplies its input by a matrix even when that is one-hot. Once the vocabulary is wider
// than the gates, it is cheaper to look the products up and pass them through an identity matrix,
// and then the cost no longer grows with the vocabulary.
bool looks_up(const RnnSpec& spec) { return spec.one_hot && spec.input_size > spec.gate_units(); }

std::int64_t input_columns(const RnnSpec& spec) {
  return looks_up(spec) ? spec.gate_units() : spec.input_size;
}

/// Copies between the caller's fp32 tensors and cuDNN's buffers, in one launch each way.
class Copies {
 public:
  explicit Copies(Context& context) : context_(context) {}

  /// An absent tensor is left out.
  void add(const Tensor& tensor, const MatrixView& view) {
    if (tensor) list_.push_back({MatrixView::of(tensor), view, tensor.rows(), tensor.columns()});
  }
  void into_cudnn() { run(Write::overwrite); }
  void out_of_cudnn(Write write = Write::overwrite) {
    for (BlockCopy& copy : list_) std::swap(copy.from, copy.to);
    run(write);
  }

 private:
  void run(Write write) {
    copy_blocks(context_, list_, write);
    list_.clear();
  }

  Context& context_;
  std::vector<BlockCopy> list_;
};

Tensor rows_of(const Tensor& all, std::int64_t first, std::int64_t count) {
  return all ? all.view(first * all.columns(), {count, all.columns()}) : Tensor{};
}

class CudnnRnn final : public RnnPlan {
 public:
  CudnnRnn(Context& context, const RnnSpec& spec, const RnnMethod& method)
      : context_(context), spec_(spec), method_(method) {
    const std::size_t count = spec.dropout.size() + 1;
    RnnSpec part = spec;
    part.layers = spec.layers / static_cast<std::int64_t>(count);
    part.input_size = input_columns(spec) + (spec.ragged ? 1 : 0);
    parts_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      parts_.emplace_back(context, context.cudnn_stream(method.chunks > 1 ? i : 0), part, method);
      part.input_size = spec.width();
    }
    weight_gates_ = find_gates(Space::weights);
    if (spec.training) gradient_gates_ = find_gates(Space::gradients);
    set_fixed_weights();
  }

  RnnChoice choice() const override {
    return {std::string(name_of(method_.algorithm)), method_.precision,
            context_.would_gain_from_tf32(spec_.hidden_size)};
  }

  void set_weights(std::span<const RnnWeights> weights) override {
    if (looks_up(spec_)) transpose(context_, weights[0][kWeightIh], table_);
    list_gate_copies(weights, weight_gates_, tensor_of(no_bias_, {spec_.gate_units()}));
    copies_.into_cudnn();
  }

  std::unique_ptr<RnnPass> make_pass() override;

 private:
  friend class CudnnPass;

  struct ListedGate {
    std::int64_t layer;
    RnnWeight matrix;
    std::int64_t index;
    CudnnLayers::Gate views;
  };

  std::vector<ListedGate> find_gates(Space space) const {
    const std::int64_t depth = spec_.layers / std::ssize(parts_);
    std::vector<ListedGate> gates;
    for (std::int64_t layer = 0; layer < spec_.layers; ++layer) {
      const auto add = [&](RnnWeight matrix, std::int64_t index) {
        gates.push_back({layer, matrix, index,
                         parts_[layer / depth].gate(space, layer % depth, matrix, index)});
      };
      for (const RnnWeight matrix : {kWeightIh, kWeightHh}) {
        for (std::int64_t index = 0; index < describe(spec_.cell).gates; ++index)
          add(matrix, index);
      }
      if (spec_.projection_size > 0) add(kWeightHr, 0);
    }
    return gates;
  }

  static bool reads_input(const ListedGate& gate) {
    return gate.layer == 0 && gate.matrix == kWeightIh;
  }

  void set_fixed_weights() {
    constexpr float kSaturating = 1e4F;
    const std::int64_t hidden = spec_.hidden_size;
    for (const ListedGate& gate : weight_gates_) {
      if (!reads_input(gate)) continue;
      MatrixView diagonal = gate.views.matrix.at(0, gate.index * hidden);
      ++diagonal.stride;
      if (looks_up(spec_)) fill_column(context_, diagonal, hidden, 1);
      if (!spec_.ragged) continue;
      fill_column(context_, gate.views.matrix.at(0, input_columns(spec_)), hidden,
                  kSaturating * gpu_cell(spec_.cell).gates_in_padding.at(gate.index));
    }
  }

  void list_gate_copies(std::span<const RnnWeights> layers, const std::vector<ListedGate>& gates,
                        const Tensor& absent_bias = {}) {
    for (const ListedGate& gate : gates) {
      const RnnWeights& layer = layers[gate.layer];
      const std::int64_t rows = gate.matrix == kWeightHr ? spec_.width() : spec_.hidden_size;
      const Tensor& given = layer[gate.matrix == kWeightIh ? kBiasIh : kBiasHh];
      const Tensor& bias = given ? given : absent_bias;
      if (bias && gate.matrix != kWeightHr)
        copies_.add(bias.view(gate.index * rows, {rows}), gate.views.bias);
      if (looks_up(spec_) && reads_input(gate)) continue;
      copies_.add(rows_of(layer[gate.matrix], gate.index * rows, rows), gate.views.matrix);
    }
  }

  Context& context_;
  RnnSpec spec_;
  RnnMethod method_;
  std::vector<CudnnLayers> parts_;  ///< from the lowest up, with equally many layers each
  MatrixPool pool_{context_};
  /// If it looks up, the lowest weight_ih transposed.
  Matrix table_ = pool_.zeros(looks_up(spec_) ? spec_.input_size : 0, spec_.gate_units());
  /// It takes the place of an absent bias, where the last weights may have had one.
  Matrix no_bias_ = pool_.zeros(1, spec_.gate_units());
  std::vector<ListedGate> weight_gates_;
  std::vector<ListedGate> gradient_gates_;
  Copies copies_{context_};
};

class CudnnPass final : public RnnPass {
 public:
  explicit CudnnPass(CudnnRnn& plan) : plan_(plan) {
    stacks_.reserve(plan.parts_.size());
    for (CudnnLayers& layers : plan.parts_) stacks_.emplace_back(layers, chunks_);
  }

  void forward(const RnnCall& call) override {
    require_fit(spec_, call);
    const MatrixView& input = stacks_.front().x;
    list_states(call.initial, &CudnnStack::state_after, 0, /*zeroes_absent=*/true);
    if (looks_up(spec_)) {
      look_up(context_, plan_.table_, call.x, input);
    } else if (spec_.one_hot) {
      one_hot(context_, call.x, input);
    } else {
      copies_.add(call.x, input);
    }
    copies_.into_cudnn();
    if (call.lengths)
      mark_padding(context_, call.lengths, spec_.steps, input.at(0, input_columns(spec_)));

    run_forward();

    list_outputs(call.y, &CudnnStack::Chunk::y);
    list_states(call.last, &CudnnStack::state_after, chunks_, /*zeroes_absent=*/false);
    copies_.out_of_cudnn();
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    const CudnnStack::Ends ends{gradients.initial.h || gradients.initial.c,
                                gradients.last.h || gradients.last.c};
    list_outputs(gradients.y, &CudnnStack::Chunk::dy);
    list_states(gradients.last, &CudnnStack::gradient_after, chunks_, ends.last);
    copies_.into_cudnn();

    run_backward(ends);

    plan_.list_gate_copies(gradients.weights, plan_.gradient_gates_);
    copies_.out_of_cudnn(Write::add);
    const MatrixView& dinput = stacks_.front().dx;
    if (const Tensor& dweight = gradients.weights[0][kWeightIh]; looks_up(spec_) && dweight) {
      add_by_id(context_, call.x, dinput, Table::of_columns(dweight));
    }
    if (!spec_.one_hot) copies_.add(gradients.x, dinput);
    list_states(gradients.initial, &CudnnStack::gradient_after, 0, /*zeroes_absent=*/false);
    copies_.out_of_cudnn();
  }

 private:
  /// From the lowest stack's x and all initial states, to the highest one's y and all final states.
  /// A stream is followed as far as it has been filled, so the calls are queued chunk by chunk.
  void run_forward() {
    for (std::int64_t chunk = 0; chunk < chunks_; ++chunk) {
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
  void run_backward(CudnnStack::Ends ends) {
    stacks_.back().stream().follow(context_.stream());
    for (std::int64_t chunk = chunks_ - 1; chunk >= 0; --chunk) {
      stacks_.back().backward_data(chunk, ends);
      for (std::size_t i = stacks_.size() - 1; i-- > 0;) {
        const CudnnStack& above = stacks_[i + 1];
        CudnnStack& stack = stacks_[i];
        stack.stream().follow(above.stream());
        drop(stack.stream(), i, stack.chunk(chunk), above.chunk(chunk).dx, stack.chunk(chunk).dy);
        stack.backward_data(chunk, ends);
      }
    }
    // The upper layers finish first, and find their gradients while the lower ones catch up.
    for (CudnnStack& stack : stacks_) stack.backward_weights();
    for (const CudnnStack& stack : stacks_) context_.stream().follow(stack.stream());
  }

  /// Applies the mask between stack `lower` and the next, on the stream of the one that reads `to`.
  void drop(CudaStream& stream, std::size_t lower, const CudnnStack::Chunk& chunk,
            const MatrixView& from, const MatrixView& to) const {
    dropout(stream, spec_.dropout[lower], {chunk.steps, spec_.streams, spec_.width()},
            chunk.first_step, from, to);
  }

  void list_or_zero(const Tensor& tensor, const MatrixView& view, std::int64_t rows,
                    bool zeroes_absent) {
    copies_.add(tensor, view);
    if (!tensor && zeroes_absent)
      context_.stream().zero(view.data, rows * view.stride * size_of(view.element));
  }

  void list_states(const RnnState& state,
                   const CudnnStack::State& (CudnnStack::*which)(std::int64_t) const,
                   std::int64_t chunks_done, bool zeroes_absent) {
    const std::int64_t rows = spec_.layers / std::ssize(stacks_) * spec_.streams;
    std::int64_t first = 0;
    for (const CudnnStack& stack : stacks_) {
      const CudnnStack::State& views = (stack.*which)(chunks_done);
      list_or_zero(rows_of(state.h, first, rows), views.h, rows, zeroes_absent);
      list_or_zero(rows_of(state.c, first, rows), views.c, rows, zeroes_absent);
      first += rows;
    }
  }

  void list_outputs(const Tensor& sequence, MatrixView CudnnStack::Chunk::*which) {
    for (std::int64_t index = 0; index < chunks_; ++index) {
      const CudnnStack::Chunk& chunk = stacks_.back().chunk(index);
      const std::int64_t rows = chunk.steps * spec_.streams;
      list_or_zero(rows_of(sequence, chunk.first_step * spec_.streams, rows), chunk.*which, rows,
                   /*zeroes_absent=*/true);
    }
  }

  CudnnRnn& plan_;
  Context& context_ = plan_.context_;
  const RnnSpec& spec_ = plan_.spec_;
  Copies& copies_ = plan_.copies_;
  std::int64_t chunks_ = plan_.method_.chunks;
  std::vector<CudnnStack> stacks_;
};

std::unique_ptr<RnnPass> CudnnRnn::make_pass() { return std::make_unique<CudnnPass>(*this); }

}  // namespace

std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        const RnnMethod& method) {
  return std::make_unique<CudnnRnn>(context, spec, method);
}

}  // namespace cairnn::cuda
