#pragma once

#include <memory>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "gemm/gemm.h"

namespace cairnn::cpu {

/// One recurrent layer: its packed weights and its activations. Row t * batch + b of a matrix
/// belongs to sequence b at time step t. Only the recurrent products are made step by step; those
/// of the input and of the weights' gradients are made for many steps at once.
class RnnLayer {
 public:
  /// spec.layers is not used.
  RnnLayer(const Gemm& gemm, const RnnSpec& spec);

  void set_weights(const RnnWeights& weights);

  /// Either a matrix or, for one-hot input, ids.
  struct Input {
    Matrix x;
    const std::int32_t* ids = nullptr;
  };

  /// h and c [batch, hidden] are the state to start from and to replace. y may be absent.
  void forward(const Input& input, Matrix h, Matrix c, Matrix y);
  Matrix output() const { return h_.from(spec_.streams); }
  /// dx may be absent.
  void backward(const Input& input, Matrix dy, Matrix dx, const RnnWeights& gradients);

 private:
  /// Gates whose gradients lie side by side, and so are one product in the backward pass.
  struct GateGroup {
    Index first_gate;
    Index gates;
    Index first_slot;
    Packed weights;
  };
  struct Stage : CellStage {
    Packed weights;                 ///< a panel holds each of the gates for some units
    std::vector<GateGroup> groups;  ///< one or two, if training
  };

  Grid choose_grid() const;
  void lay_out_weights();
  Index slot_columns() const { return cell_.slots * spec_.hidden_size; }
  Index row_of(Index step, Index sequence) const { return step * spec_.streams + sequence; }
  /// Without training, only a chunk of steps is kept.
  Matrix gates_at(Index step, Index sequence) const {
    return gates_.from(row_of(spec_.training ? step : step % chunk_steps_, sequence));
  }
  /// What a stage's weights multiply.
  Matrix operand_at(const Stage& stage, Index step, Index sequence) const {
    if (stage.operand == CellStage::kState) return h_.from(row_of(step, sequence));
    return gates_at(step, sequence).from(0, stage.operand * spec_.hidden_size);
  }
  CellBlock block_at(Index step, Range batch, Range units) const;
  Range batch_of(int task) const { return grid_.rows(task, spec_.streams); }
  /// Calls work(task, phase) for all tasks, in the order of the phases.
  template <class Work>
  void run_phases(Index phases, const Work& work) const {
    const Index between_meetings = grid_.column_parts == 1 ? phases : 1;
    for (Index first = 0; first < phases; first += between_meetings) {
      team_.run(grid_.tasks(), [&](int task) {
        for (Index phase = first; phase < first + between_meetings; ++phase) work(task, phase);
      });
    }
  }
  /// Calls visit(panel, next, run) for a task's panels at one step, with the run of the gates of
  /// step `coming` that it should fetch meanwhile, if any.
  template <class Visit>
  void for_panels(int task, const Panels& panels, Index step, Index coming, Range batch,
                  const Visit& visit) const {
    const Range mine = grid_.columns(task, panels.count);
    Prefetch gates;
    if (grid_.column_parts == 1 && weights_cached_ && coming >= 0 && coming < spec_.steps) {
      const Matrix rows = gates_at(coming, batch.begin);
      gates = {{rows.data}, batch.size() * rows.stride};
    }
    // A step starts with the weights that the last one ended with, which are still in the cache.
    const auto nth = [&](Index n) { return step % 2 == 0 ? mine.begin + n : mine.end - 1 - n; };
    for (Index n = 0; n < mine.size(); ++n) {
      visit(nth(n), nth(std::min(n + 1, mine.size() - 1)), gates.piece(mine.size(), n));
    }
  }

  void forward_stage(int task, const Stage& stage, Index step, const Input& input, Matrix y) const;

  void backward_stage(int task, Index index, Index step, Matrix dy) const;
  void add_weight_gradients(const Input& input, const RnnWeights& gradients) const;
  void add_bias_gradients(const RnnWeights& gradients) const;

  const Gemm& gemm_;
  const Simd& simd_ = gemm_.simd();
  Team& team_ = gemm_.team();
  RnnSpec spec_;
  CpuCell cell_ = simd_.cell(spec_.cell);

  std::vector<Stage> stages_;
  Packed input_weights_;
  Packed input_weights_back_;
  Buffer packed_;          ///< the memory of all the above
  Buffer table_;           ///< for one-hot input, weight_ih transposed
  Buffer table_gradient_;  ///< and its gradient, which is zero between calls
  Buffer bias_;            ///< bias_ih + bias_hh, but apart for split gates

  /// How one time step is divided: rows are sequences, and columns units. With a single part of
  /// the units, sequences never meet, and a task runs through all steps alone. Otherwise the team
  /// meets after each stage, and each core caches only its part of the recurrent weights.
  Grid grid_;
  bool weights_cached_ = false;  ///< whether all the recurrent weights fit in one core's cache
  /// Input products are hoisted out of chunks of this many steps, whose gates stay in the cache.
  Index chunk_steps_ = 1;

  Buffer gates_;
  Buffer h_, c_;  ///< the initial state, and then each step's
  Buffer carry_;
  Buffer slot_sums_;  ///< for each part of the batch, the sum of the gates' gradients
};

/// A stack of such layers. `gemm` must outlive the plan.
std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec);

}  // namespace cairnn::cpu
