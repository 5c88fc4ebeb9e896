#pragma once

#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "gemm/gemm.h"
#include "rnn/division.h"

namespace cairnn::cpu {

/// The products that a layer's weights are made ready for.
struct LayerUse {
  bool forward = true;
  bool backward = true;
  bool input_gradient = true;
  /// Whether new weights come with each call, so that packing must repay itself in one.
  bool single_call = false;
};

/// A row of a shard's gates: the cell's slots, and then the gradient of any projection's result.
inline Index slot_columns_of(const CpuCell& cell, const RnnSpec& spec, const Division& division,
                             int shard) {
  return cell.slots * division.units_of(shard, spec.hidden_size).size() +
         division.units_of(shard, spec.projection_size).size();
}

/// A shard's rows of some gates of a matrix. The gradients of their results lie side by side, and
/// so are one product going backwards.
struct WeightBlock {
  RnnWeight matrix;
  Index first_gate, gates;
  Range units;         ///< of each gate
  Index all_units;     ///< that a gate has
  Index inputs;        ///< the matrix's columns
  Index first_column;  ///< of those gradients, in a row of slots
  Index leading = 0;   ///< its last gates that are taken before the others
  Packed backward;

  Index size() const { return gates * units.size(); }
  /// Its rows of a matrix that has all gates and units.
  SpacedRows rows_of(Matrix whole) const {
    const Matrix first = whole.from(first_gate * all_units + units.begin);
    const SpacedRows rows =
        units.size() == all_units ? first : SpacedRows(first, units.size(), all_units);
    return leading == 0 ? rows : rows.repeating(size()).below(size() - leading * units.size());
  }
};

/// A shard's packed weights. It is a narrow layer whose inputs are those of the whole one.
struct LayerShard {
  /// One of the cell's stages, or the projection that follows them. The first multiplies h, and a
  /// second what the first passes on.
  struct Stage : CellStage {
    WeightBlock block;
    Packed forward;  ///< a panel holds each of the gates, in their own order, for some units

    /// Where its slots start in a row. A projection's one slot is its gradient's.
    Index first_column() const { return block.matrix == kWeightHr ? block.first_column : 0; }
  };

  Range units;
  Index slot_columns;
  bool is_cached;  ///< whether the recurrent weights fit in one core's cache
  WeightBlock input;
  Packed input_forward;
  std::vector<Stage> stages;
  Buffer table;  ///< for one-hot input, its rows of weight_ih, transposed
  Buffer bias;   ///< bias_ih + bias_hh, but apart for split gates
  Buffer packed;
};

/// One direction of one recurrent layer, ready for its products. Passes only read it.
struct RnnLayer {
  /// `one_layer` is a result of RnnSpec::layer.
  RnnLayer(const Gemm& products, const RnnSpec& one_layer, const Division& shared_by,
           const LayerUse& uses, Allocator& allocator = heap());

  void set_weights(const RnnWeights& weights);

  /// Calls visit(shard, piece) on the team, for work on the weights themselves. A thread gets the
  /// shard that it runs, and the same one of `pieces` each time.
  template <class Visit>
  void for_pieces(const Visit& visit) const {
    gemm.team().run(pieces * division.shards,
                    [&](int task) { visit(task % division.shards, task / division.shards); });
  }
  Range piece_of(const WeightBlock& block, int piece) const {
    return share(block.size(), pieces, piece, kLine);
  }
  /// Asks that each piece of those weights be updated by the thread that has its gradient.
  void claim_homes(const RnnWeights& weights, std::vector<Home>& homes) const;

  const Gemm& gemm;
  RnnSpec spec;
  Division division;
  LayerUse use;
  CpuCell cell;
  int pieces;  ///< of each shard

  std::vector<LayerShard> shards;
  Buffer vectors;  ///< the cell's, end to end
  Buffer zeros;    ///< a row that stands for an absent gradient

 private:
  bool repays_packing(Index depth) const;
  LayerShard lay_out(int index, Allocator& allocator) const;
  void add_stage(LayerShard& shard, const CellStage& work, WeightBlock block) const;
  void pack(const LayerShard& shard, int piece) const;
  void set_biases(const LayerShard& shard, const RnnWeights& weights) const;
};

/// A stack of such layers. `gemm` must outlive the plan.
std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec);
/// The same with a given division, which must be one that choose_division could make.
std::unique_ptr<RnnPlan> make_rnn_plan(const Gemm& gemm, const RnnSpec& spec,
                                       const Division& division);

}  // namespace cairnn::cpu
