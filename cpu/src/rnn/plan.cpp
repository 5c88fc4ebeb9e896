#include <map>

#include "rnn/stack.h"

namespace cairnn::cpu {
namespace {

/// Lends the same blocks again in each round, for work spaces that are never in use together.
class TakingTurns final : public Allocator {
 public:
  void start_round() { free_ = all_; }

  Memory allocate(std::size_t bytes) override {
    std::shared_ptr<std::byte[]> block;
    if (const auto found = free_.find(bytes); found != free_.end()) {
      block = free_.extract(found).mapped();
    } else {
      block = all_.emplace(bytes, heap().allocate(bytes))->second;
    }
    return {block.get(), [block](std::byte* /*shared*/) {}};
  }

 private:
  std::multimap<std::size_t, std::shared_ptr<std::byte[]>> all_, free_;
};

/// What a plan's passes share.
struct Stack {
  RnnSpec spec;
  Division division;
  std::vector<Extent> extents;
  std::vector<RnnLayer> layers;
  std::vector<LayerRunner> runners;
  /// The gradient between two layers. One direction is done with a row before it writes its own
  /// there, but two directions need two buffers that take turns.
  std::vector<Buffer> between;

  std::vector<Buffer> make_sequences(Index count) const {
    std::vector<Buffer> buffers;
    while (std::ssize(buffers) < count) {
      buffers.emplace_back(spec.steps * spec.streams,
                           padded_stride(spec.directions() * spec.width()));
    }
    return buffers;
  }
};

class StackPass final : public RnnPass {
 public:
  explicit StackPass(Stack& stack) : stack_(stack) {
    activations_.reserve(stack.layers.size());
    for (const RnnLayer& layer : stack.layers) {
      activations_.emplace_back(layer.gemm.simd(), layer.spec, stack.division, stack.extents,
                                heap());
    }
    if (!spec_.is_plain() || !spec_.training) outputs_ = stack.make_sequences(spec_.layers - 1);
  }

  void forward(const RnnCall& call) override {
    require_fit(spec_, call);
    for (Index index = 0; index < std::ssize(activations_); ++index) {
      const Index layer = index / spec_.directions();
      const Matrix lower = layer < std::ssize(outputs_) ? outputs_[layer].from(0) : Matrix{};
      const Matrix y = layer + 1 == spec_.layers ? matrix_of(call.y) : lower;
      stack_.runners[index].forward(arguments_of(index, call),
                                    {columns_of(time_major(y, call.x.shape[1]), spec_, index),
                                     state_of(call.last.h, call.last.c, index)});
    }
    zero_padding(call, call.y);
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    if (!spec_.training) throw InputError("backward needs a recurrent plan made for training");
    const Tensor dx = spec_.one_hot ? Tensor{} : gradients.x;
    const auto below = [&](Index layer) {
      const std::vector<Buffer>& between = stack_.between;
      const Matrix rows = layer == spec_.layers ? matrix_of(gradients.y)
                          : layer == 0          ? matrix_of(dx)
                                                : between[layer % between.size()].from(0);
      return time_major(rows, call.x.shape[1]);
    };
    for (Index layer = spec_.layers - 1; layer >= 0; --layer) {
      for (Index way = 0; way < spec_.directions(); ++way) {
        const Index index = layer * spec_.directions() + way;
        stack_.runners[index].backward(
            arguments_of(index, call),
            {columns_of(below(layer + 1), spec_, index), below(layer),
             state_of(gradients.initial.h, gradients.initial.c, index),
             state_of(gradients.last.h, gradients.last.c, index), gradients.weights[index]});
      }
    }
    if (dx) zero_padding(call, dx);
  }

 private:
  LayerArguments arguments_of(Index index, const RnnCall& call) const {
    const Index layer = index / spec_.directions();
    LayerArguments arguments{
        .batch = {call.x.shape[0], call.x.shape[1], call.lengths.as<std::int32_t>(),
                  call.resets.as<std::int32_t>()},
        .initial = state_of(call.initial.h, call.initial.c, index),
        .kept = activations_[index]};
    if (layer == 0 && spec_.one_hot) {
      arguments.ids = call.x.as<std::int32_t>();
    } else if (layer > 0 && outputs_.empty()) {
      arguments.below = &activations_[layer - 1];
    } else {
      const Matrix rows = layer == 0 ? matrix_of(call.x) : outputs_[layer - 1].from(0);
      arguments.x = time_major(rows, call.x.shape[1]);
    }
    return arguments;
  }

  static void zero_padding(const RnnCall& call, const Tensor& sequences) {
    const Index steps = sequences.shape[0], streams = sequences.shape[1];
    for (Index stream = 0; call.lengths && stream < streams; ++stream) {
      for (Index t = std::max(call.lengths.as<std::int32_t>()[stream], 0); t < steps; ++t) {
        zero_rows(matrix_of(sequences).from(t * streams + stream), 1, sequences.columns());
      }
    }
  }

  Stack& stack_;
  const RnnSpec& spec_ = stack_.spec;
  std::vector<Activations> activations_;
  /// Each lower layer's y. In training, a plain stack reads a layer's own activations instead.
  std::vector<Buffer> outputs_;
};

class StackPlan final : public RnnPlan {
 public:
  StackPlan(const Gemm& gemm, const RnnSpec& spec, const Division& division)
      : gemm_(gemm), stack_{spec, division} {
    const Index streams = divide_up(spec.streams, division.groups);
    const Extent extent{spec.steps, streams, spec.steps * streams, !spec.ragged && !spec.resets};
    stack_.extents.assign(division.groups, with_chunks(extent, spec, division, gemm.team().size()));
    const LayerUse use{.backward = spec.training, .input_gradient = spec.training};
    stack_.layers.reserve(spec.layers * spec.directions());
    for (Index index = 0; index < spec.layers * spec.directions(); ++index) {
      stack_.layers.emplace_back(gemm, spec.layer(index / spec.directions()), division, use);
    }
  }
  ~StackPlan() override { gemm_.team().homes().release(this); }

  RnnChoice choice() const override { return {"cpu", gemm_.precision()}; }

  void set_weights(std::span<const RnnWeights> weights) override {
    homes_.clear();
    for (std::size_t i = 0; i < stack_.layers.size(); ++i) {
      stack_.layers[i].set_weights(weights[i]);
      if (stack_.spec.training) stack_.layers[i].claim_homes(weights[i], homes_);
    }
    if (!homes_.empty()) gemm_.team().homes().claim(this, homes_);
  }

  std::unique_ptr<RnnPass> make_pass() override {
    // The activations are the largest part, so they come first to refuse a call that is too large.
    auto pass = std::make_unique<StackPass>(stack_);
    const RnnSpec& spec = stack_.spec;
    if (spec.training && stack_.between.empty()) {
      stack_.between = stack_.make_sequences(std::min(spec.directions(), spec.layers - 1));
    }
    std::vector<TakingTurns> of_task(stack_.division.tasks());
    for (Index index = std::ssize(stack_.runners); index < std::ssize(stack_.layers); ++index) {
      for (TakingTurns& each : of_task) each.start_round();
      stack_.runners.emplace_back(stack_.layers[index], stack_.extents,
                                  /*reverse=*/index % spec.directions() == 1,
                                  [&](int task) -> Allocator& { return of_task[task]; });
    }
    return pass;
  }

 private:
  const Gemm& gemm_;
  Stack stack_;
  std::vector<Home> homes_;
};

}  // namespace

std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec) {
  require_runnable(spec);
  if (!spec.dropout.empty()) throw InputError("cpu: a recurrent plan takes no dropout");
  return make_rnn_plan(gemm, spec, choose_division(gemm.simd(), spec, gemm.team().size()));
}

std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec,
                                       const Division& division) {
  return std::make_unique<StackPlan>(gemm, spec, division);
}

}  // namespace cairnn::cpu
