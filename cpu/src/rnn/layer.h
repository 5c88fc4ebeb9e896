#pragma once

#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "gemm/gemm.h"

namespace cairnn::cpu {

/// The products that a layer's weights are made ready for.
struct LayerUse {
  bool forward = true;
  bool backward = true;
  bool input_gradient = true;
  /// Whether new weights come with each call, so that packing must repay itself in one.
  bool single_call = false;
};

/// A row of a layer's gates: the cell's slots, and for a projection two more, for what it
/// multiplies and for its result's gradient.
inline Index slot_columns_of(const CpuCell& cell, const RnnSpec& spec) {
  return (cell.slots + (spec.projection_size > 0 ? 2 : 0)) * spec.hidden_size;
}

/// How one time step is divided: rows are sequences, and columns units. With a single part of the
/// units, sequences never meet, and a task runs through all steps alone. Otherwise the team meets
/// after each stage, and each core caches only its part of the recurrent weights.
Grid choose_step_grid(const Simd& simd, const RnnSpec& spec, int threads);

/// One direction of one recurrent layer: its packed weights, and how threads share a step. Passes
/// only read it.
struct RnnLayer {
  /// Rows of a matrix whose gradients lie side by side, and so are one product going backwards.
  struct GateGroup {
    Range rows;
    Index first_slot;
    Packed weights;
  };
  /// One of the cell's stages, or the projection that follows them.
  struct Stage : CellStage {
    RnnWeight matrix;
    Index units;                    ///< of each gate
    Index depth;                    ///< the operand's width
    Packed weights;                 ///< a panel holds each of the gates for some units
    std::vector<GateGroup> groups;  ///< one or two, for the backward pass
  };

  /// `one_layer` is a result of RnnSpec::layer.
  RnnLayer(const Gemm& products, const RnnSpec& one_layer, const LayerUse& uses,
           Allocator& allocator = heap());

  void set_weights(const RnnWeights& weights, Team& team);

  bool is_projected() const { return spec.projection_size > 0; }
  Index slot_columns() const { return slot_columns_of(cell, spec); }

  const Gemm& gemm;
  RnnSpec spec;
  LayerUse use;
  CpuCell cell;
  Grid grid;
  bool weights_cached;  ///< whether all the recurrent weights fit in one core's cache

  std::vector<Stage> stages;
  Packed input_weights;
  Packed input_weights_back;
  Buffer table;           ///< for one-hot input, weight_ih transposed
  Buffer table_gradient;  ///< and its gradient, which is zero between calls
  Buffer bias;            ///< bias_ih + bias_hh, but apart for split gates
  Buffer vectors;         ///< the cell's, end to end
  Buffer zeros;           ///< a row that stands for an absent gradient

 private:
  bool repays_packing(Index depth) const;
  void add_stage(const CellStage& work, RnnWeight matrix, Index units, Index depth);
  void lay_out_weights(Allocator& allocator);
  void set_vectors(const RnnWeights& weights);

  Buffer packed_;  ///< the memory of all that is Packed
};

/// A stack of such layers. `gemm` must outlive the plan.
std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec);

}  // namespace cairnn::cpu
