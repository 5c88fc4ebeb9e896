#include "rnn/layer.h"

#include <limits>

namespace cairnn::cpu {
namespace {

/// The weights, in floats, that stay in a core's L2 cache beside a step's activations.
constexpr Index kCachedWeights = 192 * 1024;

}  // namespace

RnnLayer::RnnLayer(const Gemm& gemm, const RnnSpec& spec) : gemm_(gemm), spec_(spec) {
  const Index hidden = spec.hidden_size;
  grid_ = choose_grid();
  lay_out_weights();
  weights_cached_ = spec_.gate_units() * hidden <= kCachedWeights;
  constexpr Index kChunkRowsPerTask = 384;
  chunk_steps_ = std::min(spec.steps, divide_up(kChunkRowsPerTask * team_.size(), spec.streams));

  const Index kept_steps = spec.training ? spec.steps : chunk_steps_;
  gates_ = Buffer(kept_steps * spec.streams, padded_stride(slot_columns()));
  bias_ = Buffer(1, slot_columns());
  h_ = Buffer(row_of(spec.steps + 1, 0), padded_stride(hidden));
  if (describe(spec.cell).has_cell_state)
    c_ = Buffer(row_of(spec.steps + 1, 0), padded_stride(hidden));
  if (spec.one_hot) table_ = Buffer(spec.input_size, padded_stride(spec_.gate_units()));
  if (!spec.training) return;
  carry_ = Buffer(spec.streams, padded_stride(hidden));
  slot_sums_ = Buffer(grid_.row_parts, padded_stride(slot_columns()));
  if (spec.one_hot) {
    table_gradient_ = Buffer(spec.input_size, padded_stride(spec_.gate_units()));
    std::fill_n(table_gradient_.data(), table_gradient_.size(), 0.0F);
  }
}

void RnnLayer::lay_out_weights() {
  const Index hidden = spec_.hidden_size;
  const Index first_split = describe(spec_.cell).gates - cell_.split_gates;
  std::vector<Packed*> all{&input_weights_, &input_weights_back_};
  for (const CellStage& each : cell_.stages) {
    const Panels units = gemm_.cut(hidden, grid_.column_parts, kPanelVectors / each.gates);
    Stage& stage = stages_.emplace_back(Stage{each, gemm_.layout(hidden, units, each.gates)});
    const auto add_group = [&](Index first, Index end, Index first_slot) {
      if (!spec_.training || first == end) return;
      const Panels panels = gemm_.cut(hidden, grid_.column_parts);
      stage.groups.push_back(
          {first, end - first, first_slot, gemm_.layout((end - first) * hidden, panels)});
    };
    const Index end = each.first_gate + each.gates;
    const Index split = std::clamp(first_split, each.first_gate, end);
    add_group(each.first_gate, split, each.first_gate);
    add_group(split, end, split + cell_.split_gates);
  }
  for (Stage& stage : stages_) all.push_back(&stage.weights);
  for (Stage& stage : stages_) {
    for (GateGroup& group : stage.groups) all.push_back(&group.weights);
  }
  if (!spec_.one_hot) {
    input_weights_ = gemm_.layout(spec_.input_size, gemm_.cut(spec_.gate_units()));
    if (spec_.training)
      input_weights_back_ = gemm_.layout(spec_.gate_units(), gemm_.cut(spec_.input_size));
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
  const Index meetings = std::ssize(cell_.stages);
  const Index vectors = divide_up(spec_.hidden_size, simd_.lanes);
  const Index most_unit_parts = std::clamp<Index>(vectors / 2, 1, team_.size());
  Grid best;
  Index least = std::numeric_limits<Index>::max();
  for (int unit_parts = 1; unit_parts <= most_unit_parts; ++unit_parts) {
    const Index weights = spec_.gate_units() * divide_up(vectors, unit_parts);
    const Index fetch_cost = weights * simd_.lanes <= kCachedWeights ? 3 : 16;
    const int batch_parts =
        static_cast<int>(std::min<Index>(team_.size() / unit_parts, spec_.streams));
    const Index cost = weights * (divide_up(spec_.streams, batch_parts) + fetch_cost) +
                       (unit_parts > 1 ? kMeetingCost * meetings : 0);
    if (cost < least) {
      least = cost;
      best = {batch_parts, unit_parts};
    }
  }
  return best;
}

void RnnLayer::set_weights(const RnnWeights& weights) {
  const Index hidden = spec_.hidden_size;
  const Matrix input = matrix_of(weights.weight_ih);
  const Matrix recurrent = matrix_of(weights.weight_hh);
  const int tasks = team_.tasks_for(packed_.size() + table_.size(), 16 * 1024);
  team_.run(tasks, [&](int task) {
    const auto mine = [&](const Packed& packed) { return share(packed.panels.count, tasks, task); };
    gemm_.pack_transposed(input, input_weights_, mine(input_weights_));
    gemm_.pack(input, input_weights_back_, mine(input_weights_back_));
    for (const Stage& stage : stages_) {
      for (Index gate = 0; gate < stage.gates; ++gate) {
        gemm_.pack_transposed(recurrent.from((stage.first_gate + gate) * hidden), stage.weights,
                              mine(stage.weights), gate);
      }
      for (const GateGroup& group : stage.groups) {
        gemm_.pack(recurrent.from(group.first_gate * hidden), group.weights, mine(group.weights));
      }
    }
    if (spec_.one_hot) {
      const Range columns = share(spec_.gate_units(), tasks, task, kLine);
      simd_.pack_transposed(Format::fp32, input.from(columns.begin), columns.size(),
                            spec_.input_size, table_.from(0, columns.begin));
    }
    if (task > 0) return;
    const Index split = cell_.split_gates * hidden;
    const Index summed = spec_.gate_units() - split;
    simd_.binary(Binary::add, weights.bias_ih.as(), weights.bias_hh.as(), summed, bias_.data());
    std::copy_n(weights.bias_ih.as() + summed, split, bias_.data() + summed);
    std::copy_n(weights.bias_hh.as() + summed, split, bias_.data() + summed + split);
  });
}

CellBlock RnnLayer::block_at(Index step, Range batch, Range units) const {
  const Index before = row_of(step, batch.begin);
  const Index after = before + spec_.streams;
  return {
      .batch = batch.size(),
      .units = units.size(),
      .hidden = spec_.hidden_size,
      .gates = gates_at(step, batch.begin).from(0, units.begin),
      .h_before = h_.from(before, units.begin),
      .h = h_.from(after, units.begin),
      .c_before = c_.from(before, units.begin),
      .c = c_.from(after, units.begin),
  };
}

void RnnLayer::forward_stage(int task, const Stage& stage, Index step, const Input& input,
                             Matrix y) const {
  const Index hidden = spec_.hidden_size;
  for_blocks(batch_of(task), Gemm::most_rows(hidden), 1, [&](Range batch) {
    const Index row = row_of(step, batch.begin);
    const Matrix source = operand_at(stage, step, batch.begin);
    PanelProduct product{.left = gemm_.convert(task, 0, source, batch.size(), hidden),
                         .result = gemm_.panel_result(task),
                         .rows = batch.size()};
    const Panels& panels = stage.weights.panels;
    for_panels(task, panels, step, step + 1, batch, [&](Index panel, Index next, Prefetch run) {
      const Range units = panels[panel];
      const Index first = units.begin;
      product.columns = stage.gates * panels.padded(panel).size();
      product.ahead[0] = run;
      gemm_.multiply_panel(product, stage.weights, panel, next);
      CellBlock block = block_at(step, batch, units);
      block.product = product.result;
      block.y = y.from(row, first);
      block.input = spec_.one_hot ? table_.from(0, first) : block.gates;
      block.ids = spec_.one_hot ? input.ids + row : nullptr;
      block.bias = bias_.data() + first;
      stage.forward(block);
    });
  });
}

void RnnLayer::forward(const Input& input, Matrix h, Matrix c, Matrix y) {
  const Index batch = spec_.streams;

  copy_rows(h, batch, spec_.hidden_size, h_.from(0));
  if (c) copy_rows(c, batch, spec_.hidden_size, c_.from(0));

  const Index chunk = spec_.one_hot ? spec_.steps : chunk_steps_;
  for (Index begin = 0; begin < spec_.steps; begin += chunk) {
    const Index end = std::min(begin + chunk, spec_.steps);
    if (!spec_.one_hot) {
      gemm_.multiply({.x = input.x.from(row_of(begin, 0)),
                      .right = input_weights_,
                      .y = gates_at(begin, 0),
                      .rows = (end - begin) * batch});
    }
    const Index stages = std::ssize(stages_);
    run_phases((end - begin) * stages, [&](int task, Index phase) {
      forward_stage(task, stages_[phase % stages], begin + phase / stages, input, y);
    });
  }

  const Index last = row_of(spec_.steps, 0);
  copy_rows(h_.from(last), batch, spec_.hidden_size, h);
  if (c) copy_rows(c_.from(last), batch, spec_.hidden_size, c);
}

}  // namespace cairnn::cpu
