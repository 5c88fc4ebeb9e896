#include "rnn/layer.h"

#include <limits>

namespace cairnn::cpu {
namespace {

/// The weights, in floats, that stay in a core's L2 cache beside a step's activations.
constexpr Index kCachedWeights = 192 * 1024;

Buffer zeroed(Index rows, Index stride) {
  Buffer buffer(rows, stride);
  std::fill_n(buffer.data(), buffer.size(), 0.0F);
  return buffer;
}

}  // namespace

RnnLayer::RnnLayer(const Gemm& products, const RnnSpec& one_layer)
    : gemm(products),
      spec(one_layer),
      cell(gemm.simd().cell(spec.cell)),
      grid(choose_grid()),
      weights_cached(spec.gate_units() * spec.width() <= kCachedWeights) {
  lay_out_weights();
  bias = Buffer(1, slot_columns());
  Index per_unit = 0;
  for (const CellVector& vector : describe(spec.cell).vectors) per_unit += vector.per_unit;
  vectors = Buffer(1, per_unit * spec.hidden_size);
  zeros = zeroed(1, spec.gate_units());
  if (spec.one_hot) table = Buffer(spec.input_size, padded_stride(spec.gate_units()));
  if (spec.one_hot && spec.training) {
    table_gradient = zeroed(spec.input_size, padded_stride(spec.gate_units()));
  }
}

void RnnLayer::add_stage(const CellStage& work, RnnWeight matrix, Index units, Index depth) {
  const Panels panels = gemm.cut(units, grid.column_parts, kPanelVectors / work.gates);
  Stage& stage = stages.emplace_back(
      Stage{work, matrix, units, depth, gemm.layout(depth, panels, work.gates)});
  const auto add_group = [&](Index first, Index end, Index first_slot) {
    if (!spec.training || first == end) return;
    stage.groups.push_back(
        {{first * units, end * units},
         first_slot,
         gemm.layout((end - first) * units, gemm.cut(depth, grid.column_parts))});
  };
  if (matrix == kWeightHr) return add_group(0, 1, cell.slots + 1);
  const Index end = work.first_gate + work.gates;
  const Index first_split = describe(spec.cell).gates - cell.split_gates;
  const Index split = std::clamp(first_split, work.first_gate, end);
  add_group(work.first_gate, split, work.first_gate);
  add_group(split, end, split + cell.split_gates);
}

void RnnLayer::lay_out_weights() {
  for (const CellStage& each : cell.stages)
    add_stage(each, kWeightHh, spec.hidden_size, spec.width());
  if (is_projected()) {
    CellStage projection = gemm.simd().projection;
    projection.operand = cell.slots;
    add_stage(projection, kWeightHr, spec.width(), spec.hidden_size);
  }
  if (!spec.one_hot) {
    input_weights = gemm.layout(spec.input_size, gemm.cut(spec.gate_units()));
    if (spec.training)
      input_weights_back = gemm.layout(spec.gate_units(), gemm.cut(spec.input_size));
  }
  std::vector<Packed*> all{&input_weights, &input_weights_back};
  for (Stage& stage : stages) all.push_back(&stage.weights);
  for (Stage& stage : stages) {
    for (GateGroup& group : stage.groups) all.push_back(&group.weights);
  }
  Index floats = 0;
  for (const Packed* packed : all) floats += packed->size();
  packed_ = Buffer(1, floats);
  float* next = packed_.data();
  for (Packed* packed : all) {
    packed->data = next;
    next += packed->size();
  }
}

Grid RnnLayer::choose_grid() const {
  // Costs are in vector multiply-adds. A tile of few sequences waits for its weights, and far
  // longer if they come from beyond the L2 cache.
  constexpr Index kMeetingCost = 12'000;
  const Index lanes = gemm.simd().lanes;
  const int threads = gemm.team().size();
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

void RnnLayer::set_weights(const RnnWeights& weights) {
  const Matrix input = matrix_of(weights[kWeightIh]);
  const int tasks = gemm.team().tasks_for(packed_.size() + table.size(), 16 * 1024);
  gemm.team().run(tasks, [&](int task) {
    const auto mine = [&](const Packed& packed) { return share(packed.panels.count, tasks, task); };
    gemm.pack_transposed(input, input_weights, mine(input_weights));
    gemm.pack(input, input_weights_back, mine(input_weights_back));
    for (const Stage& stage : stages) {
      const Matrix matrix = matrix_of(weights[stage.matrix]);
      for (Index gate = 0; gate < stage.gates; ++gate) {
        gemm.pack_transposed(matrix.from((stage.first_gate + gate) * stage.units), stage.weights,
                             mine(stage.weights), gate);
      }
      for (const GateGroup& group : stage.groups) {
        gemm.pack(matrix.from(group.rows.begin), group.weights, mine(group.weights));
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
