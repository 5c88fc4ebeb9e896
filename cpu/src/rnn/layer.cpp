#include "rnn/layer.h"

#include <utility>

namespace cairnn::cpu {

RnnLayer::RnnLayer(const Gemm& products, const RnnSpec& one_layer, const Division& shared_by,
                   const LayerUse& uses, Allocator& allocator)
    : gemm(products),
      spec(one_layer),
      division(shared_by),
      use(uses),
      cell(gemm.simd().cell(spec.cell)) {
  const Index weights = spec.gate_units() * (spec.input_size + spec.width());
  pieces = std::max(gemm.team().tasks_for(weights, kLeastElements / 2) / division.shards, 1);
  shards.reserve(division.shards);
  for (int index = 0; index < division.shards; ++index) shards.push_back(lay_out(index, allocator));
  Index per_unit = 0;
  for (const CellVector& vector : describe(spec.cell).vectors) per_unit += vector.per_unit;
  vectors = Buffer(1, per_unit * spec.hidden_size, allocator);
  zeros = Buffer::zeroed(1, spec.gate_units(), allocator);
}

// In place, each result ends in a sum across lanes, which a short dot product does not hide.
bool RnnLayer::repays_packing(Index depth) const {
  constexpr Index kMostRowsInPlace = 128;
  return !use.single_call || gemm.format() != Format::fp32 ||
         spec.steps * spec.streams > std::clamp<Index>(depth / 4, 4, kMostRowsInPlace);
}

void RnnLayer::add_stage(LayerShard& shard, const CellStage& work, WeightBlock block) const {
  const Index units = block.units.size();
  Packed forward;
  if (use.forward) {
    forward =
        repays_packing(block.inputs)
            ? gemm.layout(block.inputs, gemm.cut(units, kPanelVectors / block.gates), block.gates)
            : gemm.in_place(Storage::in_place_transposed, block.inputs, units, 1, block.gates);
  }
  if (use.backward) {
    // Going backwards, weights in place are copied in small pieces, at every step.
    block.backward = spec.steps > 2 || repays_packing(spec.gate_units())
                         ? gemm.layout(block.size(), gemm.cut(block.inputs))
                         : gemm.in_place(Storage::in_place, block.size(), block.inputs, 1);
  }
  shard.stages.push_back({work, block, forward});
}

LayerShard RnnLayer::lay_out(int index, Allocator& allocator) const {
  const Index hidden = spec.hidden_size, width = spec.width(), gates = describe(spec.cell).gates;
  const Range units = division.units_of(index, hidden);
  LayerShard shard{.units = units,
                   .slot_columns = slot_columns_of(cell, spec, division, index),
                   .is_cached = gates * units.size() * width <= kCachedWeights,
                   .input = {kWeightIh, 0, gates, units, hidden, spec.input_size,
                             cell.input_gradient * units.size()}};
  for (const CellStage& each : cell.stages) {
    add_stage(
        shard, each,
        {kWeightHh, each.first_gate, each.gates, units, hidden, width,
         (cell.recurrent_gradient + each.first_gate) * units.size(), cell.split_gates % gates});
  }
  if (spec.projection_size > 0) {
    add_stage(shard, gemm.simd().projection,
              {kWeightHr, 0, 1, division.units_of(index, width), width, hidden,
               cell.slots * units.size()});
  }
  const auto for_input = [&](Storage in_place, Index depth, Index columns) {
    return repays_packing(depth)
               ? gemm.layout(depth, gemm.cut(columns))
               : gemm.in_place(in_place, depth, columns, gemm.team().size() / division.tasks());
  };
  const Index gate_units = shard.input.size();
  if (spec.one_hot) {
    shard.table = Buffer(spec.input_size, padded_stride(gate_units), allocator);
  } else {
    if (use.forward) {
      shard.input_forward = for_input(Storage::in_place_transposed, spec.input_size, gate_units);
    }
    if (use.input_gradient) {
      shard.input.backward = for_input(Storage::in_place, gate_units, spec.input_size);
    }
  }
  const auto for_all = [&](const auto& visit) {
    visit(shard.input_forward);
    visit(shard.input.backward);
    for (LayerShard::Stage& stage : shard.stages) {
      visit(stage.forward);
      visit(stage.block.backward);
    }
  };
  Index floats = 0;
  for_all([&](const Packed& packed) { floats += packed.size(); });
  shard.packed = Buffer(1, floats, allocator);
  float* next = shard.packed.data();
  for_all([&](Packed& packed) { packed.data = std::exchange(next, next + packed.size()); });
  shard.bias = Buffer(1, shard.slot_columns, allocator);
  return shard;
}

void RnnLayer::pack(const LayerShard& shard, int piece) const {
  const auto mine = [&](const Packed& packed) {
    return packed.size() > 0 ? share(packed.panels.count, pieces, piece) : Range{};
  };
  const auto pack_backward = [&](const WeightBlock& block) {
    if (block.backward.size() > 0) gemm.pack_depth(block.backward, piece_of(block, piece));
  };
  const SpacedRows& input = shard.input_forward.source;
  if (spec.one_hot) {
    const Range rows = piece_of(shard.input, piece);
    gemm.simd().pack_transposed(Format::fp32, input.below(rows.begin), rows.size(), spec.input_size,
                                shard.table.from(0, rows.begin));
  }
  pack_backward(shard.input);
  gemm.pack_transposed(input, shard.input_forward, mine(shard.input_forward));
  for (const LayerShard::Stage& stage : shard.stages) {
    pack_backward(stage.block);
    for (Index gate = 0; gate < stage.gates; ++gate) {
      gemm.pack_transposed(stage.forward.source.below(gate * stage.block.units.size()),
                           stage.forward, mine(stage.forward), gate);
    }
  }
}

void RnnLayer::set_weights(const RnnWeights& weights) {
  // Writing only changes lets every core keep the shards in its cache.
  const auto point = [&](WeightBlock& block, Packed& forward) {
    const SpacedRows rows = block.rows_of(matrix_of(weights[block.matrix]));
    if (block.backward.source.at(0).data == rows.at(0).data) return;
    block.backward.source = rows;
    forward.source = rows.below(block.leading * block.units.size());
  };
  for (LayerShard& shard : shards) {
    point(shard.input, shard.input_forward);
    for (LayerShard::Stage& stage : shard.stages) point(stage.block, stage.forward);
  }
  float* next = vectors.data();
  std::size_t which = kFirstCellVector;
  for (const CellVector& vector : describe(spec.cell).vectors) {
    const Tensor& given = weights[which++];
    next = std::copy_n(given ? given.as() : zeros.data(), vector.per_unit * spec.hidden_size, next);
  }
  const auto prepare = [&](int shard, int piece) {
    if (piece == 0) set_biases(shards[shard], weights);
    pack(shards[shard], piece);
  };
  const auto packs = [](const LayerShard& shard) { return shard.packed.size() > 0; };
  if (spec.one_hot || std::ranges::any_of(shards, packs)) return for_pieces(prepare);
  for (const LayerShard& shard : shards) set_biases(shard, weights);
}

void RnnLayer::set_biases(const LayerShard& shard, const RnnWeights& weights) const {
  const Index units = shard.units.size(), gates = shard.input.gates;
  for (Index gate = 0; gate < gates; ++gate) {
    const auto part_of = [&](std::size_t which) {
      const float* all = weights[which] ? weights[which].as() : zeros.data();
      return all + gate * spec.hidden_size + shard.units.begin;
    };
    float* slot = shard.bias.data() + gate * units;
    if (gate < gates - cell.split_gates) {
      gemm.simd().binary(Binary::add, part_of(kBiasIh), part_of(kBiasHh), units, slot);
    } else {
      std::copy_n(part_of(kBiasIh), units, slot);
      std::copy_n(part_of(kBiasHh), units, slot + cell.split_gates * units);
    }
  }
}

void RnnLayer::claim_homes(const RnnWeights& weights, std::vector<Home>& homes) const {
  // With fewer tasks, the other threads would have no part in the update.
  if (pieces * division.shards < gemm.team().size()) return;
  for (int task = 0; task < pieces * division.shards; ++task) {
    const auto claim = [&](const WeightBlock& block) {
      block.rows_of(matrix_of(weights[block.matrix]))
          .for_runs(piece_of(block, task / division.shards), [&](Range rows, Matrix run) {
            homes.push_back({run.data, rows.size() * block.inputs, task});
          });
    };
    const LayerShard& shard = shards[task % division.shards];
    claim(shard.input);
    for (const LayerShard::Stage& stage : shard.stages) claim(stage.block);
  }
}

}  // namespace cairnn::cpu
