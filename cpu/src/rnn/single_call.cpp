// rnn_forward and rnn_backward: a stack that lives for one call. It packs each layer's weights just
// before their use, unless the call is too short to repay that.
//
// If a core can cache a whole layer, the streams are split into groups, one for each thread. A
// group runs a layer from end to end without waiting for another, and makes its own share of the
// weights' gradients while a chunk is still in its cache. Otherwise one group has the whole team.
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
/// A layer with at most these weights is run in groups, if each gets these rows.
constexpr Index kMostGroupedWeights = 256 * 1024;
constexpr Index kLeastGroupRows = 64;
/// The gates of so many rows stay in the L2 cache beside such a layer.
constexpr Index kGroupChunkRows = 128;
/// With fewer rows, converting the weights costs more than bf16 saves.
constexpr Index kLeastBf16Rows = 32;

const Simd& host_simd() {
  static const Simd simd = best_simd();
  return simd;
}

/// How a call is shared out among threads.
struct Division {
  Division(const CheckedArguments& checked, const RnnArguments& arguments, bool training) {
    const RnnSpec& spec = checked.spec();
    const Index widest_input = std::max(spec.input_size, spec.layer(spec.layers - 1).input_size);
    const Index weights = spec.gate_units() * (widest_input + spec.width());
    // With few rows, the time goes into reading the weights.
    const double work = static_cast<double>(weights) * static_cast<double>(checked.rows() + 3);
    const double least = arguments.region ? kLeastCallWork : kLeastOwnThreadWork;
    threads = static_cast<int>(std::clamp<double>(work / least, 1, arguments.threads));
    const Grid grid = choose_step_grid(host_simd(), spec, threads);
    // Steps that wait for cached weights gain nothing from threads, and the rest is too little.
    if (!training && spec.streams <= 2 && grid.column_parts == 1 &&
        widest_input <= 2 * spec.width())
      threads = 1;
    const bool is_grouped = grid.row_parts == threads && weights <= kMostGroupedWeights &&
                            checked.rows() >= kLeastGroupRows * threads;
    const int count = is_grouped ? threads : 1;
    for (int k = 0; k < count; ++k) add_group(checked.batch(), count, k, is_grouped);
  }

  /// For one call, divisions with the same label put its rows in the same order.
  int label() const { return groups.size() > 1 ? -threads : threads; }

  struct Group {
    StreamGroup streams;
    LayerPass::Options options;
  };
  int threads;
  std::vector<Group> groups;

 private:
  void add_group(const Batch& batch, int count, int k, bool is_grouped) {
    // Packed sequences are sorted by length, so they are dealt out in turn.
    const Range mine = share(batch.streams, count, k);
    const StreamGroup streams = batch.lengths != nullptr
                                    ? StreamGroup{k, divide_up(batch.streams - k, count), count}
                                    : StreamGroup{mine.begin, mine.size()};
    Extent extent{batch.steps, streams.count, 0, batch.is_direct()};
    for (Index i = 0; i < streams.count; ++i) extent.rows += batch.length_of(streams[i]);
    const Index rows =
        chunk_rows_for(extent, is_grouped ? kGroupChunkRows : kChunkRowsPerTask * threads);
    groups.push_back({streams, {.extent = extent, .forward_rows = rows, .backward_rows = rows}});
  }
};

/// The memory that outlasts a layer's turn. In training it is the reserve.
struct Kept {
  Kept(const RnnSpec& spec, Index rows, const Division& division, Allocator& allocator)
      : mark(1, 1, allocator) {
    activations.reserve(spec.layers * spec.directions() * division.groups.size());
    for (Index index = 0; index < (spec.training ? spec.layers * spec.directions() : 1); ++index) {
      for (const Division::Group& group : division.groups) {
        activations.emplace_back(host_simd(), spec, group.options.extent,
                                 group.options.forward_rows, allocator);
      }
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

  /// The label of the Division that ordered the rows, or 0 once the gates have become gradients.
  Buffer mark;
  /// For each direction of each layer, or without training for all in turn: those of each group.
  std::vector<Activations> activations;
  /// The lower layers' y. As in a plan's pass, they are shared, or left out, where they can be.
  std::vector<Buffer> outputs;
};

class SingleCall {
 public:
  SingleCall(const RnnArguments& arguments, bool training)
      : arguments_(arguments),
        checked_(arguments),
        spec_(checked_.spec()),
        weights_(checked_.by_layer(arguments.weights, /*may_be_absent=*/false)),
        division_(checked_, arguments, training) {
    spec_.training = training;
  }

  const CheckedArguments& checked() const { return checked_; }
  int label() const { return division_.label(); }
  Allocator& scratch() { return scratch_; }
  Kept lay_out(Allocator& allocator) const {
    return {spec_, checked_.rows(), division_, allocator};
  }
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
        run_layer(kept, index, use, [&](LayerPass& pass, const LayerPass::Input& input, int) {
          pass.forward(input, state_of(arguments_.input.h, arguments_.input.c, index),
                       state_of(output.h, output.c, index), columns_of(y, spec_, index));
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
      std::vector<Buffer> room;
      const std::vector<RnnWeights> shares = make_shares(of_weights[index], room);
      const LayerUse use{
          .forward = false, .input_gradient = dx.data != nullptr, .single_call = true};
      run_layer(kept, index, use, [&](LayerPass& pass, const LayerPass::Input& input, int k) {
        pass.backward(input,
                      {columns_of(dy, spec_, index), dx, state_of(of_input.h, of_input.c, index),
                       state_of(of_output.h, of_output.c, index), shares[k],
                       /*overwrites=*/true});
      });
      add_shares(shares);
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
  int groups() const { return static_cast<int>(division_.groups.size()); }

  Sequences between(const std::vector<Buffer>& buffers, Index layer) const {
    if (buffers.empty()) return {};
    return time_major(buffers[layer % buffers.size()].from(0), spec_.streams);
  }

  template <class Work>
  void with_threads(const Work& work) {
    const bool gains = host_simd().multiply_pairs != nullptr && checked_.rows() >= kLeastBf16Rows;
    Team::borrow(division_.threads, arguments_.region, [&](Team& team) {
      team_ = &team;
      std::vector<std::unique_ptr<Team>> lone_threads;
      std::vector<Gemm> gemms;
      gemms.reserve(groups());
      for (int k = 0; k < groups(); ++k) {
        gemms.emplace_back(
            host_simd(),
            groups() == 1 ? team : *lone_threads.emplace_back(std::make_unique<Team>(1)),
            gains ? arguments_.precision : Precision::fp32, scratch_);
      }
      gemms_ = gemms;
      work();
    });
  }

  /// Calls run(pass, input, k) for each group k, on one direction of a layer.
  template <class Run>
  void run_layer(const Kept& kept, Index index, const LayerUse& use, const Run& run) {
    const Index layer = index / spec_.directions();
    RnnLayer weights(gemms_[0], spec_.layer(layer), use, scratch_);
    weights.set_weights(weights_[index], *team_);
    std::vector<LayerPass> passes;
    passes.reserve(groups());
    for (int k = 0; k < groups(); ++k) {
      LayerPass::Options options = division_.groups[k].options;
      options.reverse = index % spec_.directions() == 1;
      passes.emplace_back(weights, gemms_[k],
                          kept.activations[(spec_.training ? index * groups() : 0) + k], options,
                          scratch_);
    }
    const auto run_group = [&](int k) {
      const StreamGroup& streams = division_.groups[k].streams;
      LayerPass::Input input{layer == 0 ? arguments_.input.sequences
                                        : between(kept.outputs, layer - 1)};
      if (layer > 0 && kept.outputs.empty()) {
        input.rows = kept.activations[(layer - 1) * groups() + k].h.from(streams.count);
      }
      passes[k].arrange(checked_.batch(), streams, !arguments_.input.h);
      run(passes[k], input, k);
    };
    groups() == 1 ? run_group(0) : team_->run(groups(), run_group);
  }

  /// The first group writes the gradients themselves, and each other one its share, in `room`.
  std::vector<RnnWeights> make_shares(const RnnWeights& gradients, std::vector<Buffer>& room) {
    std::vector<RnnWeights> shares(groups(), gradients);
    for (RnnWeights& each : std::span(shares).subspan(1)) {
      for (Tensor& tensor : each) {
        if (tensor) tensor.data = room.emplace_back(1, tensor.elements(), scratch_).data();
      }
    }
    return shares;
  }

  void add_shares(std::span<const RnnWeights> shares) const {
    for (std::size_t which = 0; which < kRnnWeightCount && shares.size() > 1; ++which) {
      const Tensor& total = shares[0][which];
      if (!total) continue;
      team_->for_shares(total.elements(), kLeastElements, kLine, [&](Range part) {
        for (const RnnWeights& each : shares.subspan(1)) {
          host_simd().add_rows({each[which].as() + part.begin}, 1, part.size(),
                               total.as() + part.begin);
        }
      });
    }
  }

  const RnnArguments& arguments_;
  CheckedArguments checked_;
  RnnSpec spec_;
  std::vector<RnnWeights> weights_;
  Division division_;
  /// A call of one step takes microseconds, so its small buffers come from here.
  alignas(64) std::array<std::byte, 16 * 1024> small_buffers_;
  Arena scratch_{small_buffers_, &Pool::shared()};
  Team* team_ = nullptr;
  std::span<const Gemm> gemms_;  ///< one for each group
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
