#pragma once

#include "rnn/layer.h"
#include "rnn/schedule.h"

namespace cairnn::cpu {

/// The stride of rows that are kept for a whole call. Padding would multiply a narrow layer's
/// memory.
constexpr Index kept_stride(Index columns) {
  return columns <= 2 * kLine ? columns : padded_stride(columns);
}

/// What a forward pass leaves for the backward one, in the rows of a Schedule. Without training,
/// it has room for one chunk.
struct Activations {
  Activations(const Simd& simd, const RnnSpec& layer, const Extent& extent, Index chunk_rows,
              Allocator& allocator);

  Buffer gates;
  Buffer h, c;                ///< the initial state, and then each step's
  Buffer h_before, c_before;  ///< for a schedule that is not direct: the state before each row
};

/// One call of a layer. Only the recurrent products are made step by step; those of the input and
/// of the gradients are made for a chunk of steps at once. A tensor of the call that is not in the
/// schedule's order is gathered or scattered, a chunk at a time.
class LayerPass {
 public:
  struct Options {
    Extent extent;
    /// A reverse pass adds to dx, which the other direction has written.
    bool reverse = false;
    /// The most rows in a chunk, each way. They hold a step at least.
    Index forward_rows = 0, backward_rows = 0;
    bool gathers = true;  ///< whether a tensor may be out of order
  };
  /// One of these is given.
  struct Input {
    Sequences x;
    Matrix rows;                        ///< in the schedule's order already
    const std::int32_t* ids = nullptr;  ///< for one-hot input
  };
  /// It has a row for each of the call's streams. Either part may be absent.
  struct State {
    Matrix h, c;
  };
  struct Gradients {
    Sequences y, x;
    State initial, last;
    const RnnWeights& weights;
    bool overwrites = false;  ///< the weights', instead of adding to them
  };

  /// The first three must outlive it. `gemm` has as many threads as the layer's own.
  LayerPass(const RnnLayer& layer, const Gemm& gemm, const Activations& activations,
            const Options& options, Allocator& allocator = heap());

  /// Call it first. A backward pass needs only this and the activations of its forward pass.
  void arrange(const Batch& batch, const StreamGroup& group, bool starts_from_zero);
  /// It leaves y's padding alone.
  void forward(const Input& input, const State& initial, const State& last, const Sequences& y);
  /// It turns the gates into their gradients, so it can run only once.
  void backward(const Input& input, const Gradients& gradients);

 private:
  using Stage = RnnLayer::Stage;

  /// Some neighbouring sequences of one part: their rows at a step, at the one before, and at -1.
  struct Running {
    Index row, row_before, first_row, count;
  };

  int part_of(int task) const { return task / layer_.grid.column_parts; }
  Running sequences(Index step, int part, Range batch) const;
  /// These two have rows from one step before the first that is kept.
  Matrix h_at(Index row) const { return kept_.h.from(row - first_kept_row_ + most_streams_); }
  Matrix c_at(Index row) const { return kept_.c.from(row - first_kept_row_ + most_streams_); }
  Matrix gates_at(Index row) const { return kept_.gates.from(row - first_kept_row_); }
  Matrix slot_at(Index row, Index slot) const {
    return gates_at(row).from(0, slot * spec_.hidden_size);
  }
  State state_before(Index row, Index row_before) const;
  /// What a stage's weights multiply.
  Matrix operand_at(const Stage& stage, Index row, Index row_before) const {
    return stage.operand == CellStage::kState ? state_before(row, row_before).h
                                              : slot_at(row, stage.operand);
  }
  /// `y` is the chunk's output, or its gradient.
  CellBlock block_at(const Stage& stage, const Running& batch, Range units, Matrix y) const;

  /// In training, the states of a long call lie beyond the caches.
  static void fetch_ahead(CellBlock& block, const State& coming, Range units) {
    block.h_ahead = coming.h.from(0, units.begin);
    block.c_ahead = coming.c.from(0, units.begin);
  }

  /// The chunk becomes step `first`, and as many more in `direction`, 1 or -1, as fit.
  void take_chunk(Index first, Index direction, Index most_rows);
  /// Calls visit(i, offset) on the team, for the chunk's rows and their places in `tensor`.
  template <class Visit>
  void for_sources(const Sequences& tensor, Index columns, const Visit& visit) const {
    // The processor cannot guess where the next rows lie, so their first lines are fetched ahead.
    constexpr Index kAhead = 8;
    const Index fetched =
        tensor.data != nullptr && tensor.feature_stride == 1 ? std::min(columns, 8 * kLine) : 0;
    team_.for_shares(chunk_rows_.size(), kLeastElements / columns, 1, [&](Range some) {
      std::array<Index, kAhead> offsets;
      for (Index i = some.begin; i < some.end + kAhead; ++i) {
        Index& offset = offsets[static_cast<std::size_t>(i) % kAhead];
        if (i >= some.begin + kAhead) visit(i - kAhead, offset);
        if (i >= some.end) continue;
        offset = schedule_.offset_of(chunk_rows_.begin + i, tensor);
        for (Index k = 0; k < fetched; k += kLine) __builtin_prefetch(tensor.data + offset + k);
      }
    });
  }
  /// The chunk's rows of a tensor: where they lie if they are in order, and else copied to `room`.
  Matrix gather(const Sequences& tensor, Index columns, const Buffer& room) const;
  Input gather(const Input& input);
  /// Between a state of the call and `rows`, which has one for each row of step -1.
  void gather_state(Matrix state, Index columns, Matrix rows) const;
  void scatter_state(Matrix rows, Index columns, Matrix state) const;

  /// Calls work(task, phase) for all tasks, in the order of the phases.
  template <class Work>
  void run_phases(Index phases, const Work& work) const {
    const Index between_meetings = layer_.grid.column_parts == 1 ? phases : 1;
    for (Index first = 0; first < phases; first += between_meetings) {
      team_.run(layer_.grid.tasks(), [&](int task) {
        for (Index phase = first; phase < first + between_meetings; ++phase) work(task, phase);
      });
    }
  }
  /// Calls visit(panel, next, run) for a task's panels at one step, with the run of the gates of
  /// step `coming` that it should fetch meanwhile, if any.
  template <class Visit>
  void for_panels(int task, const Panels& panels, Index step, Index coming, Range batch,
                  const Visit& visit) const {
    const Range mine = layer_.grid.columns(task, panels.count);
    Prefetch gates;
    if (layer_.grid.column_parts == 1 && layer_.weights_cached && coming >= 0 &&
        coming < (spec_.training ? schedule_.steps() : chunk_steps_.end)) {
      const Range all = schedule_.rows(coming, part_of(task));
      const Index count = std::min(batch.end, all.size()) - batch.begin;
      if (count > 0) {
        const Matrix rows = gates_at(all.begin + batch.begin);
        gates = {{rows.data}, count * rows.stride};
      }
    }
    // A step starts with the weights that the last one ended with, which are still in the cache.
    const auto nth = [&](Index n) { return step % 2 == 0 ? mine.begin + n : mine.end - 1 - n; };
    for (Index n = 0; n < mine.size(); ++n) {
      visit(nth(n), nth(std::min(n + 1, mine.size() - 1)), gates.piece(mine.size(), n));
    }
  }

  void forward_chunk(const Input& input, const Sequences& y);
  /// Writes the state of each sequence that ends in those rows.
  void write_last_state(Range rows, const State& last) const;
  void hand_state_over(int task, Index step) const;
  void forward_stage(int task, const Stage& stage, Index step, const Input& input, Matrix y) const;

  void backward_stage(int task, Index index, Index step, Matrix dy) const;
  void join_gradients(const CellBlock& block, const Running& batch, const Running& going_on,
                      Range units) const;
  /// Once a step has given its carry to the one before, a reset cuts that off too.
  void cut_carry(const CellBlock& block, const Running& batch) const;
  void write_input_gradient(const Sequences& dx) const;
  void add_weight_gradients(const Input& input, const RnnWeights& gradients, bool overwrites) const;
  void add_vector_gradients(const Gradients& gradients) const;

  const RnnLayer& layer_;
  const RnnSpec& spec_ = layer_.spec;
  const Gemm& gemm_;
  const Simd& simd_ = gemm_.simd();
  Team& team_ = gemm_.team();
  const Activations& kept_;
  Options options_;
  Index most_streams_ = options_.extent.streams;
  Schedule schedule_;
  Range chunk_steps_, chunk_rows_;
  Index first_kept_row_ = 0;
  Index call_streams_ = 0;
  bool starts_from_zero_ = false;

  Buffer x_, dx_, dy_;  ///< a chunk's rows, gathered
  std::vector<std::int32_t> ids_;
  Buffer carry_;  ///< for each sequence; it starts as the gradient of the last c
  Buffer dh_;     ///< for each sequence: the gradient of the last h, and in the end of the first
  Buffer sums_;   ///< for each part of the batch: the gradients of the slots, and of the vectors
};

}  // namespace cairnn::cpu
