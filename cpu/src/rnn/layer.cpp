#include "rnn/layer.h"

#include <limits>
#include <utility>

namespace cairnn::cpu {
namespace {

/// The weights, in floats, that stay in a core's L2 cache beside a step's activations.
constexpr Index kCachedWeights = 192 * 1024;

Buffer zeroed(Index rows, Index stride, Allocator& allocator) {
  Buffer buffer(rows, stride, allocator);
  std::fill_n(buffer.data(), buffer.size(), 0.0F);
  return buffer;
}

}  // namespace

Grid choose_step_grid(const Simd& simd, const RnnSpec& spec, int threads) {
  // Costs are in vector multiply-adds. A tile of few sequences waits for its weights, and far
  // longer if they come from beyond the L2 cache.
  constexpr Index kMeetingCost = 12'000;
  const Index lanes = simd.lanes;
  const CpuCell cell = simd.cell(spec.cell);
  const Index meetings = std::ssize(cell.stages);
  const Index unit_vectors = divide_up(spec.width(), lanes);
  const bool needs_whole_rows = cell.stages.back().forward_rows != nullptr;
  const Index most_unit_parts =
      needs_whole_rows ? 1 : std::clamp<Index>(unit_vectors / 2, 1, threads);
  Grid best;
  Index least = std::numeric_limits<Index>::max();
  for (int unit_parts = 1; unit_parts <= most_unit_parts; ++unit_parts) {
    const Index weights = spec.gate_units() * divide_up(unit_vectors, unit_parts);
    const Index fetch_cost = weights * lanes <= kCachedWeights ? 3 : 16;
    const int batch_parts = static_cast<int>(std::min<Index>(threads / unit_parts, spec.streams));
    const Index cost = weights * (divide_up(spec.streams, batch_parts) + fetch_cost) +
                       (unit_parts > 1 ? kMeetingCost * meetings : 0);
    if (cost < least) {
      least = cost;
      best = {batch_parts, unit_parts};
    }
  }
  return best;
}

RnnLayer::RnnLayer(const Gemm& products, const RnnSpec& one_layer, const LayerUse& uses,
                   Allocator& allocator)
    : gemm(products),
      spec(one_layer),
      use(uses),
      cell(gemm.simd().cell(spec.cell)),
      grid(choose_step_grid(gemm.simd(), spec, gemm.team().size())),
      weights_cached(spec.gate_units() * spec.width() <= kCachedWeights) {
  lay_out_weights(allocator);
  bias = Buffer(1, slot_columns(), allocator);
  Index per_unit = 0;
  for (const CellVector& vector : describe(spec.cell).vectors) per_unit += vector.per_unit;
  vectors = Buffer(1, per_unit * spec.hidden_size, allocator);
  zeros = zeroed(1, spec.gate_units(), allocator);
  if (spec.one_hot) table = Buffer(spec.input_size, padded_stride(spec.gate_units()), allocator);
  if (spec.one_hot && use.backward) {
    table_gradient = zeroed(spec.input_size, padded_stride(spec.gate_units()), allocator);
  }
}

// In place, each result ends in a sum across lanes, which a short dot product does not hide.
bool RnnLayer::repays_packing(Index depth) const {
  constexpr Index kMostRowsInPlace = 128;
  return !use.single_call || gemm.format() != Format::fp32 ||
         spec.steps * spec.streams > std::clamp<Index>(depth / 4, 4, kMostRowsInPlace);
}

void RnnLayer::add_stage(const CellStage& work, RnnWeight matrix, Index units, Index depth) {
  const Index parts = grid.column_parts;
  Stage& stage = stages.emplace_back(Stage{work, matrix, units, depth});
  if (use.forward) {
    stage.weights =
        repays_packing(depth)
            ? gemm.layout(depth, gemm.cut(units, parts, kPanelVectors / work.gates), work.gates)
            : gemm.in_place(Storage::in_place_transposed, depth, units, parts, work.gates);
  }
  // Going backwards, weights in place are copied in small pieces, at every step.
  const bool packs = spec.steps > 2 || repays_packing(spec.gate_units());
  const auto add_group = [&](Index first, Index end, Index first_slot) {
    if (!use.backward || first == end) return;
    const Index rows = (end - first) * units;
    stage.groups.push_back({{first * units, end * units},
                            first_slot,
                            packs ? gemm.layout(rows, gemm.cut(depth, parts))
                                  : gemm.in_place(Storage::in_place, rows, depth, parts)});
  };
  if (matrix == kWeightHr) return add_group(0, 1, cell.slots + 1);
  const Index end = work.first_gate + work.gates;
  const Index first_split = describe(spec.cell).gates - cell.split_gates;
  const Index split = std::clamp(first_split, work.first_gate, end);
  add_group(work.first_gate, split, work.first_gate);
  add_group(split, end, split + cell.split_gates);
}

void RnnLayer::lay_out_weights(Allocator& allocator) {
  for (const CellStage& each : cell.stages)
    add_stage(each, kWeightHh, spec.hidden_size, spec.width());
  if (is_projected()) {
    CellStage projection = gemm.simd().projection;
    projection.operand = cell.slots;
    add_stage(projection, kWeightHr, spec.width(), spec.hidden_size);
  }
  const auto for_input = [&](Storage in_place, Index depth, Index columns) {
    return repays_packing(depth) ? gemm.layout(depth, gemm.cut(columns))
                                 : gemm.in_place(in_place, depth, columns, gemm.team().size());
  };
  if (!spec.one_hot && use.forward) {
    input_weights = for_input(Storage::in_place_transposed, spec.input_size, spec.gate_units());
  }
  if (!spec.one_hot && use.input_gradient) {
    input_weights_back = for_input(Storage::in_place, spec.gate_units(), spec.input_size);
  }
  const auto for_all = [&](const auto& visit) {
    visit(input_weights);
    visit(input_weights_back);
    for (Stage& stage : stages) visit(stage.weights);
    for (Stage& stage : stages) {
      for (GateGroup& group : stage.groups) visit(group.weights);
    }
  };
  Index floats = 0;
  for_all([&](const Packed& packed) { floats += packed.size(); });
  packed_ = Buffer(1, floats, allocator);
  float* next = packed_.data();
  for_all([&](Packed& packed) { packed.data = std::exchange(next, next + packed.size()); });
}

void RnnLayer::set_weights(const RnnWeights& weights, Team& team) {
  input_weights.source = input_weights_back.source = matrix_of(weights[kWeightIh]);
  for (Stage& stage : stages) {
    const Matrix matrix = matrix_of(weights[stage.matrix]);
    stage.weights.source = matrix.from(stage.first_gate * stage.units);
    for (GateGroup& group : stage.groups) group.weights.source = matrix.from(group.rows.begin);
  }
  const int tasks = team.tasks_for(packed_.size() + table.size(), 16 * 1024);
  team.run(tasks, [&](int task) {
    const auto mine = [&](const Packed& packed) {
      return packed.size() > 0 ? share(packed.panels.count, tasks, task) : Range{};
    };
    const Matrix input = input_weights.source;
    gemm.pack_transposed(input, input_weights, mine(input_weights));
    gemm.pack(input, input_weights_back, mine(input_weights_back));
    for (const Stage& stage : stages) {
      for (Index gate = 0; gate < stage.gates; ++gate) {
        gemm.pack_transposed(stage.weights.source.from(gate * stage.units), stage.weights,
                             mine(stage.weights), gate);
      }
      for (const GateGroup& group : stage.groups) {
        gemm.pack(group.weights.source, group.weights, mine(group.weights));
      }
    }
    if (spec.one_hot) {
      const Range columns = share(spec.gate_units(), tasks, task, kLine);
      gemm.simd().pack_transposed(Format::fp32, input.from(columns.begin), columns.size(),
                                  spec.input_size, table.from(0, columns.begin));
    }
    if (task == 0) set_vectors(weights);
  });
}

void RnnLayer::set_vectors(const RnnWeights& weights) {
  const auto or_zeros = [&](std::size_t which) {
    return weights[which] ? weights[which].as() : zeros.data();
  };
  const Index split = cell.split_gates * spec.hidden_size;
  const Index summed = spec.gate_units() - split;
  gemm.simd().binary(Binary::add, or_zeros(kBiasIh), or_zeros(kBiasHh), summed, bias.data());
  std::copy_n(or_zeros(kBiasIh) + summed, split, bias.data() + summed);
  std::copy_n(or_zeros(kBiasHh) + summed, split, bias.data() + summed + split);
  float* next = vectors.data();
  std::size_t which = kFirstCellVector;
  for (const CellVector& vector : describe(spec.cell).vectors) {
    next = std::copy_n(or_zeros(which++), vector.per_unit * spec.hidden_size, next);
  }
}

}  // namespace cairnn::cpu
