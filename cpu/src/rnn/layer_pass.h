#pragma once

#include "rnn/layer.h"
#include "rnn/schedule.h"

namespace cairnn::cpu {

/// One call of a layer, with its activations in the rows of a Schedule. Only the recurrent products
/// are made step by step; those of the input and of the weights' gradients are made for many steps
/// at once. Unless the schedule is direct, the call's rows are gathered first and scattered last.
class LayerPass {
 public:
  /// In the order of the call's tensors. Any matrix may be absent.
  struct Input {
    Matrix x;
    const std::int32_t* ids = nullptr;  ///< in place of x, for one-hot input
  };
  struct State {
    Matrix h, c;
  };
  struct Gradients {
    Matrix y, x;
    State initial, last;
    const RnnWeights& weights;
  };

  /// The layer must outlive it. A reverse pass adds to dx, which the other direction has written.
  LayerPass(const RnnLayer& layer, bool reverse);

  /// Of `call`, it takes the shape, the lengths and the resets. It leaves y's padding alone.
  void forward(const RnnCall& call, const Input& input, const State& initial, const State& last,
               Matrix y);
  /// After a direct pass, the same as y.
  Matrix output() const { return h_at(0); }
  void backward(const Input& input, const Gradients& gradients);

 private:
  using Stage = RnnLayer::Stage;

  /// Some neighbouring sequences of one part: their rows at a step, at the one before, and at -1.
  struct Sequences {
    Index row, row_before, first_row, count;
  };

  int part_of(int task) const { return task / layer_.grid.column_parts; }
  Sequences sequences(Index step, int part, Range batch) const;
  /// These two have rows from -streams on.
  Matrix h_at(Index row) const { return h_.from(row + spec_.streams); }
  Matrix c_at(Index row) const { return c_.from(row + spec_.streams); }
  /// Without training, only a chunk of steps is kept.
  Matrix gates_at(Index row) const { return gates_.from(row - first_kept_row_); }
  Matrix slot_at(Index row, Index slot) const {
    return gates_at(row).from(0, slot * spec_.hidden_size);
  }
  State state_before(Index row, Index row_before) const;
  /// What a stage's weights multiply.
  Matrix operand_at(const Stage& stage, Index row, Index row_before) const {
    return stage.operand == CellStage::kState ? state_before(row, row_before).h
                                              : slot_at(row, stage.operand);
  }
  /// `y` is the output, or its gradient, in the schedule's rows.
  CellBlock block_at(const Stage& stage, const Sequences& batch, Range units, Matrix y) const;
  /// The input in the schedule's rows, once forward has put it there.
  Input arranged(const Input& input) const;

  /// Calls visit(row, source) for all rows, on the team.
  template <class Visit>
  void for_sources(Index columns, const Visit& visit) const {
    team_.for_shares(schedule_.rows(), kLeastElements / columns, 1, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) visit(row, schedule_.source_of(row));
    });
  }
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
        coming < end_of_kept_steps_) {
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

  void run_steps(const Input& input, Matrix y);
  void hand_state_over(int task, Index step) const;
  void forward_stage(int task, const Stage& stage, Index step, const Input& input, Matrix y) const;

  void backward_stage(int task, Index index, Index step, Matrix dy) const;
  void join_gradients(const CellBlock& block, const Sequences& batch, const Sequences& going_on,
                      Range units) const;
  /// Once a step has given its carry to the one before, a reset cuts that off too.
  void cut_carry(const CellBlock& block, const Sequences& batch) const;
  void write_input_gradient(Matrix dx) const;
  void add_weight_gradients(const Input& input, const RnnWeights& gradients) const;
  void add_vector_gradients(const RnnWeights& gradients) const;

  const RnnLayer& layer_;
  const RnnSpec& spec_ = layer_.spec;
  const Gemm& gemm_ = layer_.gemm;
  const Simd& simd_ = gemm_.simd();
  Team& team_ = gemm_.team();
  bool reverse_;
  /// Input products are hoisted out of chunks of this many steps, whose gates stay in the cache.
  Index chunk_steps_;
  Buffer gates_;
  Schedule schedule_;
  Index first_kept_row_ = 0;
  Index end_of_kept_steps_ = 0;
  bool starts_from_zero_ = false;

  Buffer h_, c_;  ///< the initial state, and then each step's
  /// For a schedule that is not direct: the state before each row, and the call's gathered rows.
  Buffer h_before_, c_before_, x_, dx_, dy_;
  std::vector<std::int32_t> ids_;
  Buffer carry_;  ///< for each sequence; it starts as the gradient of the last c
  Buffer dh_;     ///< for each sequence: the gradient of the last h, and in the end of the first
  Buffer sums_;   ///< for each part of the batch: the gradients of the slots, and of the vectors
};

}  // namespace cairnn::cpu
