// A ShardPass's forward pass.

#include "rnn/shard_pass.h"

namespace cairnn::cpu {

// The copy lies beside the step's gates, where the weights' gradient wants it, and a reset can zero
// it without touching the output.
void ShardPass::hand_state_over(Index step, const State& last) const {
  const State after = state_after(step);
  const Range going_on = schedule_.rows(step + 1), ending{going_on.size(), running(step)};
  scatter_state(after.h.from(0, own_h().begin), ending, own_h(), last.h);
  scatter_state(after.c, ending, shard_.units, last.c);
  if (schedule_.is_direct()) return;
  const State before = state_before(step + 1);
  const auto hand_over = [&](Matrix from, Range units, Matrix to) {
    for (Index i = 0; to && i < going_on.size(); ++i) {
      const bool is_reset = schedule_.is_reset(going_on.begin + i);
      const float* values = is_reset ? layer_.zeros.data() : from.row(i);
      std::copy_n(values + units.begin, units.size(), to.row(i) + units.begin);
    }
  };
  hand_over(after.h, own_h(), before.h);
  hand_over(after.c, {0, shard_.units.size()}, before.c);
}

void ShardPass::forward_stage(const Stage& stage, Index step, const Sequences& y) const {
  CellBlock whole = block_at(stage, step);
  const bool writes_y = is_last(stage) && schedule_.has_steps_of(y);
  if (writes_y) whole.y = schedule_.step_of(y, step).from(0, own_h().begin);
  whole.input = spec_.one_hot ? shard_.table.from(0) : whole.gates;
  if (spec_.one_hot) whole.ids = ids_.data() + (schedule_.rows(step).begin - chunk_rows_.begin);
  const Matrix operand = operand_of(stage, step);
  const Index depth = stage.block.inputs;
  const bool is_zero = starts_from_zero_ && step == 0 && &stage == shard_.stages.data();
  const Panels& panels = stage.forward.panels;
  FetchQueue coming;
  if (is_last(stage) && step + 1 < schedule_.steps()) {
    coming = fetches_for(step + 1, state_after(step + 1), y);
  }
  if (layer_.division.shards > 1) {
    const Range mine = layer_.division.units_of(index_, depth);
    fetch_rows(operand, whole.batch, mine.begin);
    fetch_rows(operand.from(0, mine.end), whole.batch, depth - mine.end);
  }

  for_blocks({0, whole.batch}, Gemm::most_rows(depth), 1, [&](Range rows) {
    PanelProduct product{
        .left = gemm_.convert(operand.from(rows.begin), rows.size(), depth, gemm_.left_room(task_)),
        .result = gemm_.panel_result(task_, stage.forward),
        .rows = rows.size(),
        .further = &coming};
    for_panels(panels, step, [&](Index panel, Index next) {
      product.columns = stage.gates * panels.padded(panel).size();
      CellBlock block = whole.part(rows, panels[panel]);
      block.product = product.result;
      // Other cores have read these since they were last written.
      fetch_rows_to_write(block.y, block.batch, block.units);
      if (layer_.division.shards > 1) fetch_rows_to_write(block.h, block.batch, block.units);
      if (is_zero) {
        zero_rows(product.result, rows.size(), product.columns);
      } else {
        gemm_.multiply_panel(product, stage.forward, panel, next);
      }
      stage.forward_units(block);
    });
    if (stage.forward_rows != nullptr) stage.forward_rows(whole.part(rows, {0, whole.units}));
  });
  if (!is_last(stage) || writes_y || y.data == nullptr) return;
  for_sources(y, schedule_.rows(step), own_h(),
              [&](Index i, float* to) { std::copy_n(whole.h.row(i), whole.units, to); });
}

bool ShardPass::forward(Index phase, const LayerArguments& call, const LayerResults& results) {
  if (phase == 0) {
    begin(call);
    const State initial = state_after(-1);
    gather_state(call.initial.h, own_h(), initial.h.from(0, own_h().begin));
    if (initial.c) gather_state(call.initial.c, shard_.units, initial.c);
    hand_state_over(-1, results.last);
  }
  const Index stages = std::ssize(shard_.stages);
  const Index step = phase == 0 ? -1 : (phase - 1) / stages;
  if (phase > 0) {
    const Stage& stage = shard_.stages[phase - 1 - step * stages];
    forward_stage(stage, step, results.y);
    if (!is_last(stage)) return true;
    hand_state_over(step, results.last);
  }
  if (step + 1 == schedule_.steps()) return false;
  if (phase == 0 || step + 1 == chunk_steps_.end) {
    take_chunk(step + 1, 1);
    if (const Matrix x = gather_input(call)) {
      gemm_.multiply(
          {x, shard_.input_forward, nullptr, gates_at(chunk_rows_.begin), chunk_rows_.size()},
          chunk_task_);
    }
  }
  return true;
}

}  // namespace cairnn::cpu
