// rnn_forward and rnn_backward: a stack that lives for one call. It packs each layer's weights just
// before their use, unless the call is too short to repay that.
//
// Invariant: the reserve's layout follows from the arguments alone, and it holds no address.

#include <atomic>

#include "base/pool.h"
#include "rnn/arguments.h"
#include "rnn/stack.h"

namespace cairnn::cpu {
namespace {

/// The multiply-adds of a layer that repay handing work to a lent thread.
constexpr Index kLeastCallWork = 250'000;
/// And those that repay starting one, whose turn on a busy machine may be milliseconds away.
constexpr Index kLeastOwnThreadWork = 20'000'000;
/// With fewer rows, converting the weights costs more than bf16 saves.
constexpr Index kLeastBf16Rows = 32;

const Simd& host_simd() {
  static const Simd simd = best_simd();
  return simd;
}

/// How a call is shared out among threads.
struct Sharing {
  Sharing(const CheckedArguments& checked, const RnnArguments& arguments, const RnnSpec& spec) {
    // With few rows, the time goes into reading the weights.
    const double work =
        static_cast<double>(most_weights(spec)) * static_cast<double>(checked.rows() + 3);
    const double least = arguments.region ? kLeastCallWork : kLeastOwnThreadWork;
    threads = static_cast<int>(std::clamp<double>(work / least, 1, arguments.threads));
    division = choose_division(host_simd(), spec, threads);
    // Steps that wait for cached weights gain nothing from threads, and the rest is too little.
    if (!spec.training && division.tasks() == 1 && widest_input(spec) <= 2 * spec.width())
      threads = 1;

    const Batch& batch = checked.batch();
    for (int group = 0; group < division.groups; ++group) {
      // Packed sequences are sorted by length already.
      const StreamGroup streams(batch, division.groups, group);
      Extent extent{batch.steps, streams.count, 0, batch.is_direct()};
      for (Index i = 0; i < streams.count; ++i) extent.rows += batch.length_of(streams[i]);
      extents.push_back(with_chunks(extent, spec, division, threads));
    }
  }

  int threads;
  Division division;
  std::vector<Extent> extents;
};

/// The memory that outlasts a layer's turn. In training it is the reserve.
struct Kept {
  Kept(const RnnSpec& spec, Index rows, const Sharing& sharing, Allocator& allocator)
      : mark(1, 1, allocator) {
    activations.reserve(spec.layers * spec.directions());
    for (Index index = 0; index < (spec.training ? spec.layers * spec.directions() : 1); ++index) {
      activations.emplace_back(host_simd(), spec, sharing.division, sharing.extents, allocator);
    }
    const Index count = spec.training ? (spec.is_plain() ? 0 : spec.layers - 1)
                                      : std::min(spec.directions(), spec.layers - 1);
    while (std::ssize(outputs) < count) {
      outputs.emplace_back(rows, kept_stride(spec.directions() * spec.width()), allocator);
    }
  }

  /// Returns the label that it had.
  int relabel(int label) const {
    return std::atomic_ref(*reinterpret_cast<int*>(mark.data())).exchange(label);
  }

  /// The threads that the rows were laid out for, or 0 once the gates have become gradients.
  Buffer mark;
  /// For each direction of each layer, or without training for all in turn.
  std::vector<Activations> activations;
  /// The lower layers' y. As in a plan's pass, they are shared, or left out, where they can be.
  std::vector<Buffer> outputs;
};

RnnSpec for_use(RnnSpec spec, bool training) {
  spec.training = training;
  return spec;
}

class SingleCall {
 public:
  SingleCall(const RnnArguments& arguments, bool training)
      : arguments_(arguments),
        checked_(arguments),
        spec_(for_use(checked_.spec(), training)),
        weights_(checked_.by_layer(arguments.weights, /*may_be_absent=*/false)),
        sharing_(checked_, arguments, spec_) {}

  const CheckedArguments& checked() const { return checked_; }
  int label() const { return sharing_.threads; }
  Allocator& scratch() { return scratch_; }
  Kept lay_out(Allocator& allocator) const { return {spec_, checked_.rows(), sharing_, allocator}; }
  std::size_t reserve_bytes() const {
    Arena counter;
    lay_out(counter);
    return counter.bytes_asked();
  }

  void forward(const Kept& kept, const RnnValues& output) {
    with_threads([&] {
      for (Index index = 0; index < std::ssize(weights_); ++index) {
        const Index layer = index / spec_.directions();
        const Sequences y =
            layer + 1 == spec_.layers ? output.sequences : between(kept.outputs, layer);
        const LayerUse use{.backward = false, .input_gradient = false, .single_call = true};
        run_layer(kept, index, use, [&](LayerRunner& runner, const LayerArguments& call) {
          runner.forward(call, {columns_of(y, spec_, index), state_of(output.h, output.c, index)});
        });
      }
    });
  }

  void backward(const Kept& kept, const RnnValues& of_output, const RnnValues& of_input,
                std::span<const RnnWeights> of_weights) {
    std::vector<Buffer> flowing;
    while (std::ssize(flowing) < std::min(spec_.directions(), spec_.layers - 1)) {
      flowing.emplace_back(checked_.rows(), kept_stride(spec_.directions() * spec_.width()),
                           scratch_);
    }
    const auto run_direction = [&](Index layer, Index index) {
      const Sequences dy =
          layer + 1 == spec_.layers ? of_output.sequences : between(flowing, layer);
      const Sequences dx = layer == 0 ? of_input.sequences : between(flowing, layer - 1);
      const LayerUse use{
          .forward = false, .input_gradient = dx.data != nullptr, .single_call = true};
      run_layer(kept, index, use, [&](LayerRunner& runner, const LayerArguments& call) {
        runner.backward(call,
                        {columns_of(dy, spec_, index), dx, state_of(of_input.h, of_input.c, index),
                         state_of(of_output.h, of_output.c, index), of_weights[index],
                         /*overwrites=*/true});
      });
    };
    with_threads([&] {
      for (Index layer = spec_.layers - 1; layer >= 0; --layer) {
        for (Index way = 0; way < spec_.directions(); ++way) {
          run_direction(layer, layer * spec_.directions() + way);
        }
      }
    });
  }

 private:
  Sequences between(const std::vector<Buffer>& buffers, Index layer) const {
    if (buffers.empty()) return {};
    return time_major(buffers[layer % buffers.size()].from(0), spec_.streams);
  }

  template <class Work>
  void with_threads(const Work& work) {
    const bool gains = host_simd().multiply_pairs != nullptr && checked_.rows() >= kLeastBf16Rows;
    Team::borrow(sharing_.threads, arguments_.region, [&](Team& team) {
      const Gemm gemm(host_simd(), team, gains ? arguments_.precision : Precision::fp32, scratch_);
      gemm_ = &gemm;
      work();
    });
  }

  /// Calls run(runner, call) for one direction of a layer.
  template <class Run>
  void run_layer(const Kept& kept, Index index, const LayerUse& use, const Run& run) {
    const Index layer = index / spec_.directions();
    RnnLayer weights(*gemm_, spec_.layer(layer), sharing_.division, use, scratch_);
    weights.set_weights(weights_[index]);
    LayerRunner runner(weights, sharing_.extents, /*reverse=*/index % spec_.directions() == 1,
                       [this](int /*task*/) -> Allocator& { return scratch_; });
    run(runner,
        {.batch = checked_.batch(),
         .x = layer == 0 ? arguments_.input.sequences : between(kept.outputs, layer - 1),
         .below = layer > 0 && kept.outputs.empty() ? &kept.activations[layer - 1] : nullptr,
         .initial = state_of(arguments_.input.h, arguments_.input.c, index),
         .kept = kept.activations[spec_.training ? index : 0]});
  }

  const RnnArguments& arguments_;
  CheckedArguments checked_;
  RnnSpec spec_;
  std::vector<RnnWeights> weights_;
  Sharing sharing_;
  /// A call of one step takes microseconds, so its small buffers come from here.
  alignas(64) std::array<std::byte, 16 * 1024> small_buffers_;
  Arena scratch_{small_buffers_, &Pool::shared()};
  const Gemm* gemm_ = nullptr;
};

}  // namespace

Memory allocate_reused(std::size_t bytes) { return Pool::shared().allocate(bytes); }

RnnReserve rnn_forward(const RnnArguments& arguments, const RnnValues& output, bool for_backward) {
  SingleCall call(arguments, for_backward);
  call.checked().check(output, /*is_written=*/true);
  if (!for_backward) {
    call.forward(call.lay_out(call.scratch()), output);
    return {};
  }
  const std::size_t bytes = call.reserve_bytes();
  RnnReserve reserve{allocate_reused(bytes), bytes};
  Arena arena({reserve.memory.get(), bytes});
  const Kept kept = call.lay_out(arena);
  call.forward(kept, output);
  kept.relabel(call.label());
  return reserve;
}

void rnn_backward(const RnnArguments& arguments, std::span<std::byte> reserve,
                  const RnnValues& output_gradients, const RnnValues& input_gradients,
                  std::span<const Tensor> weight_gradients) {
  SingleCall call(arguments, /*training=*/true);
  call.checked().check(output_gradients, /*is_written=*/false);
  call.checked().check(input_gradients, /*is_written=*/true);
  const auto of_weights = call.checked().by_layer(weight_gradients, /*may_be_absent=*/true);
  if (reserve.size() == call.reserve_bytes() &&
      reinterpret_cast<std::uintptr_t>(reserve.data()) % alignof(float) == 0) {
    Arena arena(reserve);
    if (const Kept kept = call.lay_out(arena); kept.relabel(0) == call.label()) {
      return call.backward(kept, output_gradients, input_gradients, of_weights);
    }
  }
  const Kept again = call.lay_out(call.scratch());
  call.forward(again, {});
  call.backward(again, output_gradients, input_gradients, of_weights);
}

}  // namespace cairnn::cpu
