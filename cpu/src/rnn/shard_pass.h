#pragma once

// One task's part in a call of a layer: one shard of the units, for one group of the streams. Only
// the recurrent products are made step by step; those of the input and of the gradients are made
// for a chunk of steps at once. A tensor of the call that is not in the schedule's order is
// gathered or scattered.
//
// A pass is cut into phases, about one for each stage of each step. Going forwards, a shard reads
// all of h and writes its units of it. Going backwards, it multiplies its own gates' gradients by
// its own weights, and each shard then sums its units of all those partial results.
//
// Invariant: what a phase reads of another shard was written in an earlier phase, and is not
// written again before a later one.

#include "rnn/activations.h"

namespace cairnn::cpu {

/// What a call gives to one direction of one layer.
struct LayerArguments {
  /// It has a row for each of the call's streams. Either part may be absent.
  struct State {
    Matrix h, c;
  };

  Batch batch;
  /// One of these three is the input.
  Sequences x;
  const Activations* below = nullptr;  ///< of a direct layer in training, with the same division
  const std::int32_t* ids = nullptr;
  State initial;
  const Activations& kept;
};

struct LayerResults {
  Sequences y;  ///< its padding is left alone
  LayerArguments::State last;
};

struct LayerGradients {
  Sequences y, x;
  LayerArguments::State initial, last;
  const RnnWeights& weights;
  bool overwrites = false;  ///< the weights', instead of adding to them
};

/// Partial sums that a group's shards hand each other. If there are several, each has two sets of
/// rows, which take turns.
class Exchange {
 public:
  void add_shard(int shards, Index rows, Index columns, Allocator& allocator) {
    second_ = shards > 1 ? rows : 0;
    buffers_.emplace_back(rows + second_, padded_stride(columns), allocator);
  }
  Matrix of(int shard, Index turn) const { return buffers_[shard].from((turn & 1) * second_); }

 private:
  Index second_ = 0;
  std::vector<Buffer> buffers_;
};

/// What a group's shards share, beside the activations.
struct GroupRoom {
  Extent extent;
  Exchange of_steps, of_inputs;
};

class alignas(128) ShardPass {
 public:
  /// `layer` and `room` must outlive it. A reverse pass adds to dx, which the other direction has
  /// written. Its memory from `allocator` holds nothing between calls.
  ShardPass(const RnnLayer& layer, const GroupRoom& room, int task, bool reverse,
            Allocator& allocator);

  /// These two run one phase, from 0 on, and say whether there is another.
  bool forward(Index phase, const LayerArguments& call, const LayerResults& results);
  /// It turns the gates into their gradients, so it can run only once for each forward pass.
  bool backward(Index phase, const LayerArguments& call, const LayerGradients& gradients);
  /// After a backward pass, adds what it has kept to itself to one piece of the weights' gradients.
  void hand_in(int piece, const RnnWeights& gradients, bool overwrites) const;

 private:
  using Stage = LayerShard::Stage;
  using State = LayerArguments::State;

  void begin(const LayerArguments& call);
  Index running(Index step) const { return schedule_.rows(step).size(); }
  /// Without training, two steps' states take turns.
  Index state_row(Index step, Index skipped) const {
    return spec_.training ? schedule_.rows(step).begin + skipped : (step & 1) * schedule_.streams();
  }
  /// Of all units of h, and the shard's own of c.
  State state_after(Index step) const;
  State state_before(Index step) const;
  Matrix gates_at(Index row) const {
    return own_->gates.from(spec_.training ? row : row - chunk_rows_.begin);
  }
  Matrix gradients_of(const WeightBlock& block, Index row) const {
    return gates_at(row).from(0, block.first_column);
  }
  /// What a stage's weights multiply.
  Matrix operand_of(const Stage& stage, Index step) const;
  bool is_last(const Stage& stage) const { return &stage == &shard_.stages.back(); }
  Range own_h() const { return shard_.stages.back().block.units; }
  /// For all running sequences, and all the shard's units.
  CellBlock block_at(const Stage& stage, Index step) const;
  /// What a coming step touches, for the products to fetch meanwhile. In training, that lies beyond
  /// the caches. `y` is the output, or its gradient.
  FetchQueue fetches_for(Index step, const State& state, const Sequences& y) const;

  /// The chunk becomes step `first`, and as many more in `direction`, 1 or -1, as fit.
  void take_chunk(Index first, Index direction);
  /// Calls visit(i, place) for some rows, from 0 on, and the places of those columns in `tensor`.
  template <class Visit>
  void for_sources(const Sequences& tensor, Range rows, Range columns, const Visit& visit) const {
    // The processor cannot guess where the next rows lie, so their first lines are fetched ahead.
    constexpr Index kAhead = 8;
    const Index fetched = tensor.feature_stride == 1 ? std::min(columns.size(), 8 * kLine) : 0;
    std::array<float*, kAhead> places;
    for (Index i = 0; i < rows.size() + kAhead; ++i) {
      float*& place = places[static_cast<std::size_t>(i) % kAhead];
      if (i >= kAhead) visit(i - kAhead, place);
      if (i >= rows.size()) continue;
      place = tensor.data + schedule_.offset_of(rows.begin + i, tensor) +
              columns.begin * tensor.feature_stride;
      for (Index k = 0; k < fetched; k += kLine) __builtin_prefetch(place + k);
    }
  }
  /// Copies some columns of the chunk's rows of a tensor.
  void gather(const Sequences& tensor, Range columns, Matrix to) const;
  /// The chunk's rows of the input. For ids, it fills ids_ instead.
  Matrix gather_input(const LayerArguments& call);
  /// Between some units of a state of the call, and `rows`, which has just those of each sequence.
  void gather_state(Matrix state, Range units, Matrix rows) const;
  void scatter_state(Matrix rows, Range sequences, Range units, Matrix state) const;

  /// Calls visit(panel, next) for the panels of one product of a step.
  template <class Visit>
  void for_panels(const Panels& panels, Index step, const Visit& visit) const {
    // A step starts with the weights that the last one ended with, which are still in the cache.
    const auto nth = [&](Index n) { return (step & 1) == 0 ? n : panels.count - 1 - n; };
    for (Index n = 0; n < panels.count; ++n) {
      visit(nth(n), shard_.is_cached ? Gemm::kNoPanel : nth(std::min(n + 1, panels.count - 1)));
    }
  }

  void forward_stage(const Stage& stage, Index step, const Sequences& y) const;
  /// Gives a step's state to the next one, and to the call for the sequences that end.
  void hand_state_over(Index step, const State& last) const;

  /// The sum of all shards' partial results, in `columns` of this one's.
  Matrix sum_of(const Exchange& exchange, Index turn, Index rows, Range columns) const;
  /// What reaches the outputs of a stage from the one after it.
  Matrix receive(Index phase, const Stage& stage, Index step) const;
  void backward_stage(Index phase, const Stage& stage, Index step, const Sequences& dy) const;
  void send(Index phase, const Stage& stage, Index step, const Sequences& dy) const;
  void send_input_gradient(const Sequences& dx);
  void receive_input_gradient(const Sequences& dx);
  void add_weight_gradients(const LayerArguments& call, const LayerGradients& gradients);
  void write_initial_gradient(Index phase, const State& initial) const;
  /// Calls visit(block, stage, share) for the input's block, whose stage is null, and all others.
  template <class Visit>
  void for_weight_blocks(const Visit& visit) const;

  const RnnLayer& layer_;
  const RnnSpec& spec_ = layer_.spec;
  const Gemm& gemm_ = layer_.gemm;
  const Simd& simd_ = gemm_.simd();
  const GroupRoom& room_;
  int task_;
  /// Who makes a chunk's products.
  int chunk_task_ = layer_.division.tasks() == 1 ? Gemm::kWholeTeam : task_;
  int group_ = task_ / layer_.division.shards, index_ = task_ % layer_.division.shards;
  const LayerShard& shard_ = layer_.shards[index_];
  bool reverse_;

  Buffer x_, dy_;  ///< a chunk's rows, gathered
  Buffer carry_;   ///< for each sequence; it starts as the gradient of the last c
  Buffer dh_;      ///< for each sequence, the gradient of the last h
  Buffer sums_;    ///< the gradients of the slots, over all rows, and then of the cell's vectors
  /// Its share of each block's gradient, if there are several groups. That of a one-hot input is
  /// always here, transposed, and is zero between calls.
  std::vector<Buffer> shares_;
  std::vector<std::int32_t> ids_;
  Schedule schedule_;

  const Activations::OfGroup* shared_ = nullptr;
  const Activations::OfShard* own_ = nullptr;
  bool starts_from_zero_ = false;
  Range chunk_steps_, chunk_rows_;
  Range rows_sent_;  ///< whose input's gradient awaits its sum
  Index chunks_sent_ = 0;
};

}  // namespace cairnn::cpu
