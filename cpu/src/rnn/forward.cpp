// LayerPass's memory, and its forward pass.

#include "rnn/layer_pass.h"

namespace cairnn::cpu {
namespace {

constexpr Index kChunkRowsPerTask = 384;

}  // namespace

LayerPass::LayerPass(const RnnLayer& layer, bool reverse)
    : layer_(layer),
      reverse_(reverse),
      chunk_steps_(
          spec_.one_hot && spec_.training
              ? spec_.steps
              : std::min(spec_.steps, divide_up(kChunkRowsPerTask * team_.size(), spec_.streams))),
      gates_((spec_.training ? spec_.steps : chunk_steps_) * spec_.streams,
             padded_stride(layer.slot_columns())),
      schedule_(spec_, layer.grid.row_parts, reverse) {
  const Index rows = spec_.steps * spec_.streams;
  const Index h_stride = padded_stride(spec_.width()), c_stride = padded_stride(spec_.hidden_size);
  const bool has_c = describe(spec_.cell).has_cell_state;
  h_ = Buffer(rows + spec_.streams, h_stride);
  if (has_c) c_ = Buffer(rows + spec_.streams, c_stride);
  if (spec_.training) {
    carry_ = Buffer(spec_.streams, c_stride);
    dh_ = Buffer(spec_.streams, h_stride);
    sums_ =
        Buffer(layer.grid.row_parts, padded_stride(layer.slot_columns() + layer.vectors.size()));
  }
  if (spec_.is_plain() && !reverse) return;
  const Index kept_rows = spec_.training ? rows : chunk_steps_ * spec_.streams;
  h_before_ = Buffer(kept_rows, h_stride);
  if (has_c) c_before_ = Buffer(kept_rows, c_stride);
  if (spec_.training) dy_ = Buffer(rows, h_stride);
  if (spec_.one_hot) {
    ids_.resize(rows);
  } else {
    x_ = Buffer(rows, padded_stride(spec_.input_size));
    if (spec_.training) dx_ = Buffer(rows, padded_stride(spec_.input_size));
  }
}

LayerPass::Sequences LayerPass::sequences(Index step, int part, Range batch) const {
  const auto row_at = [&](Index when) { return schedule_.rows(when, part).begin + batch.begin; };
  const Index running = std::min(batch.end, schedule_.rows(step, part).size());
  return {row_at(step), row_at(std::max<Index>(step - 1, -1)), row_at(-1),
          std::max<Index>(running - batch.begin, 0)};
}

LayerPass::State LayerPass::state_before(Index row, Index row_before) const {
  if (schedule_.is_direct()) return {h_at(row_before), c_at(row_before)};
  return {h_before_.from(row - first_kept_row_), c_before_.from(row - first_kept_row_)};
}

CellBlock LayerPass::block_at(const Stage& stage, const Sequences& batch, Range units,
                              Matrix y) const {
  const State before = state_before(batch.row, batch.row_before);
  // Under a projection, the cell's own output is only that stage's operand.
  const bool is_output = !layer_.is_projected() || stage.matrix == kWeightHr;
  const Index first_slot = stage.matrix == kWeightHr ? layer_.cell.slots + 1 : 0;
  return {
      .batch = batch.count,
      .units = units.size(),
      .hidden = spec_.hidden_size,
      .gates = slot_at(batch.row, first_slot).from(0, units.begin),
      .h_before = before.h.from(0, units.begin),
      .h = (is_output ? h_at(batch.row) : slot_at(batch.row, layer_.cell.slots))
               .from(0, units.begin),
      .c_before = before.c.from(0, units.begin),
      .c = c_at(batch.row).from(0, units.begin),
      .y = is_output ? y.from(batch.row, units.begin) : Matrix{},
      .bias = layer_.bias.data() + units.begin,
      .vectors = layer_.vectors.data(),
  };
}

LayerPass::Input LayerPass::arranged(const Input& input) const {
  if (schedule_.is_direct()) return input;
  return {x_.from(0), spec_.one_hot ? ids_.data() : nullptr};
}

void LayerPass::gather_state(Matrix state, Index columns, Matrix rows) const {
  const Index streams = schedule_.streams();
  if (!state) return zero_rows(rows, streams, columns);
  for (Index i = 0; i < streams; ++i) {
    std::copy_n(state.row(schedule_.stream_of(i - streams)), columns, rows.row(i));
  }
}

void LayerPass::scatter_state(Matrix rows, Index columns, Matrix state) const {
  const Index streams = schedule_.streams();
  for (Index i = 0; state && i < streams; ++i) {
    std::copy_n(rows.row(i), columns, state.row(schedule_.stream_of(i - streams)));
  }
}

// The copy lies beside the step's gates, where the weights' gradient wants it, and a reset can zero
// it without touching the output.
void LayerPass::hand_state_over(int task, Index step) const {
  const Sequences batch = sequences(step, part_of(task), {0, schedule_.streams()});
  const State before = state_before(batch.row, batch.row_before);
  const auto hand_over = [&](Matrix from, Index width, Matrix to) {
    const Range mine = layer_.grid.columns(task, width, kLine);
    for (Index i = 0; to && i < batch.count; ++i) {
      const float* values = schedule_.is_reset(batch.row + i) ? layer_.zeros.data() : from.row(i);
      std::copy_n(values + mine.begin, mine.size(), to.row(i) + mine.begin);
    }
  };
  hand_over(h_at(batch.row_before), spec_.width(), before.h);
  hand_over(c_at(batch.row_before), spec_.hidden_size, before.c);
}

void LayerPass::forward_stage(int task, const Stage& stage, Index step, const Input& input,
                              Matrix y) const {
  const Index running = schedule_.rows(step, part_of(task)).size();
  const bool is_zero = starts_from_zero_ && step == 0 && stage.operand == CellStage::kState;
  for_blocks({0, running}, Gemm::most_rows(stage.depth), 1, [&](Range some) {
    const Sequences batch = sequences(step, part_of(task), some);
    const Matrix source = operand_at(stage, batch.row, batch.row_before);
    PanelProduct product{.left = gemm_.convert(task, 0, source, batch.count, stage.depth),
                         .result = gemm_.panel_result(task),
                         .rows = batch.count};
    const Panels& panels = stage.weights.panels;
    for_panels(task, panels, step, step + 1, some, [&](Index panel, Index next, Prefetch run) {
      const Range units = panels[panel];
      product.columns = stage.gates * panels.padded(panel).size();
      product.ahead[0] = run;
      if (is_zero) {
        zero_rows(product.result, batch.count, product.columns);
      } else {
        gemm_.multiply_panel(product, stage.weights, panel, next);
      }
      CellBlock block = block_at(stage, batch, units, y);
      block.product = product.result;
      block.input = spec_.one_hot ? layer_.table.from(0, units.begin) : block.gates;
      block.ids = spec_.one_hot ? input.ids + batch.row : nullptr;
      stage.forward(block);
    });
    if (stage.forward_rows != nullptr)
      stage.forward_rows(block_at(stage, batch, {0, stage.units}, y));
  });
}

void LayerPass::run_steps(const Input& input, Matrix y) {
  const Index first_stage = schedule_.is_direct() ? 0 : 1;
  const Index phases = first_stage + std::ssize(layer_.stages);
  for (Index begin = 0; begin < schedule_.steps(); begin += chunk_steps_) {
    const Index end = end_of_kept_steps_ = std::min(begin + chunk_steps_, schedule_.steps());
    const Index row = schedule_.first_row(begin);
    first_kept_row_ = spec_.training ? 0 : row;
    if (!spec_.one_hot) {
      gemm_.multiply({.x = input.x.from(row),
                      .right = layer_.input_weights,
                      .y = gates_at(row),
                      .rows = schedule_.first_row(end) - row});
    }
    run_phases((end - begin) * phases, [&](int task, Index done) {
      const Index step = begin + done / phases, stage = done % phases - first_stage;
      if (stage < 0) return hand_state_over(task, step);
      forward_stage(task, layer_.stages[stage], step, input, y);
    });
  }
}

void LayerPass::forward(const RnnCall& call, const Input& input, const State& initial,
                        const State& last, Matrix y) {
  schedule_.arrange(call);
  const Index streams = schedule_.streams(), width = spec_.width();
  starts_from_zero_ = !initial.h;
  gather_state(initial.h, width, h_at(-streams));
  if (c_.data() != nullptr) gather_state(initial.c, spec_.hidden_size, c_at(-streams));

  if (schedule_.is_direct()) {
    run_steps(input, y);
  } else {
    for_sources(spec_.one_hot ? 1 : spec_.input_size, [&](Index row, Index source) {
      if (spec_.one_hot) {
        ids_[row] = input.ids[source];
      } else {
        std::copy_n(input.x.row(source), spec_.input_size, x_.from(row).data);
      }
    });
    run_steps(arranged(input), {});
    for_sources(
        width, [&](Index row, Index source) { std::copy_n(h_at(row).data, width, y.row(source)); });
  }

  for (Index first = -streams; first < 0; ++first) {
    const Index row = schedule_.last_row_of(first), stream = schedule_.stream_of(first);
    if (last.h) std::copy_n(h_at(row).data, width, last.h.row(stream));
    if (last.c) std::copy_n(c_at(row).data, spec_.hidden_size, last.c.row(stream));
  }
}

}  // namespace cairnn::cpu
