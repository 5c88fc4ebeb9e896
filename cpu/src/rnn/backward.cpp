// RnnLayer's backward pass.

#include <array>

#include "rnn/layer.h"

namespace cairnn::cpu {
namespace {

void zero_rows(Matrix matrix, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) std::fill_n(matrix.row(row), columns, 0.0F);
}

}  // namespace

void RnnLayer::backward_stage(int task, Stage stage, Index step, Matrix dy) const {
  const Index hidden = spec_.hidden_size;
  const Panels& panels = segments_.front().weights.panels;

  // The gradients that flow in are the next step's, except for that of r h.
  std::span<const Segment> sources = segments_;
  if (stage == Stage::reset_candidate) sources = sources.first(1);
  if (stage == Stage::reset_gates) sources = sources.last(1);
  const Index source_step = stage == Stage::reset_gates ? step : step + 1;
  if (source_step == spec_.steps) sources = {};

  for_blocks(streams_of(task), Products::most_rows(gate_columns()), 1, [&](Range streams) {
    std::array<Left, 2> lefts;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Matrix gradients = gates_at(source_step, streams.begin);
      lefts[i] = products_.convert(task, static_cast<int>(i),
                                   gradients.from(0, sources[i].first_slot * hidden),
                                   streams.size(), sources[i].weights.depth);
    }
    for_panels(task, panels, step, step - 1, streams, [&](Index panel, Index next, Prefetch run) {
      const Range units = panels[panel];
      const Index padded = panels.padded(panel).size();
      CellBlock block = block_at(step, streams, units);
      block.product = products_.panel_result(task);
      block.y = dy.from(row_of(step, streams.begin), units.begin);
      block.carry = carry_.from(streams.begin, units.begin);
      block.sums = slot_sums_.from(task / grid_.unit_parts, units.begin).data;
      if (sources.empty()) {
        zero_rows(block.product, streams.size(), padded);
        zero_rows(block.carry, streams.size(), units.size());
      }
      for (Index i = 0; i < std::ssize(sources); ++i) {
        products_.multiply_panel({.left = lefts[i],
                                  .start = i > 0 ? block.product : Matrix{},
                                  .result = block.product,
                                  .rows = streams.size(),
                                  .columns = padded,
                                  .ahead = {run.piece(std::ssize(sources), i)}},
                                 sources[i].weights, panel, next);
      }
      simd_.cell_backward(stage, block);
    });
  });
}

void RnnLayer::backward(const Input& input, Matrix dy, Matrix dx, const RnnWeights& gradients) {
  std::fill_n(slot_sums_.data(), slot_sums_.size(), 0.0F);
  const Index stages = std::ssize(stages_);
  const Index phases = spec_.steps * stages;
  run_phases(phases, [&](int task, Index done) {
    const Index phase = phases - 1 - done;
    backward_stage(task, stages_[phase % stages].stage, phase / stages, dy);
  });
  if (dx)
    products_.multiply({gates_.from(0), input_weights_back_, nullptr, dx, row_of(spec_.steps, 0)});
  add_weight_gradients(input, gradients);
  add_bias_gradients(gradients);
}

void RnnLayer::add_weight_gradients(const Input& input, const RnnWeights& gradients) const {
  const Index hidden = spec_.hidden_size;
  std::array<WeightGradient, Products::kMostGradients> all;
  std::size_t count = 0;
  const Matrix dweight = matrix_of(gradients.weight_ih);
  all[count++] = {.dy = gates_.from(0),
                  .x = input.x,
                  .dweight = spec_.one_hot ? table_gradient_.from(0) : dweight,
                  .outputs = gate_columns(),
                  .inputs = spec_.input_size,
                  .ids = input.ids};
  for (const Segment& segment : segments_) {
    const bool of_reset_state = spec_.cell == Cell::gru_reset_before && segment.first_gate > 0;
    all[count++] = {.dy = gates_.from(0, segment.first_slot * hidden),
                    .x = of_reset_state ? gates_.from(0, 3 * hidden) : h_.from(0),
                    .dweight = matrix_of(gradients.weight_hh).from(segment.first_gate * hidden),
                    .outputs = segment.gates * hidden,
                    .inputs = hidden};
  }
  products_.add_gradients({all.data(), count}, row_of(spec_.steps, 0));
  if (!spec_.one_hot) return;

  const Index symbols = spec_.input_size;
  team_.for_shares(gate_columns(), 8 * 1024 / symbols, kLine, [&](Range columns) {
    const Matrix sums = table_gradient_.from(0, columns.begin);
    simd_.add_transposed(sums, symbols, columns.size(), dweight.from(columns.begin));
    zero_rows(sums, symbols, columns.size());
  });
}

void RnnLayer::add_bias_gradients(const RnnWeights& gradients) const {
  const Index hidden = spec_.hidden_size;
  team_.run(1, [&](int /*task*/) {
    simd_.add_rows(slot_sums_.from(0), grid_.stream_parts, gate_columns(), gradients.bias_ih.as());
    for (const Segment& segment : segments_) {
      simd_.add_rows(slot_sums_.from(0, segment.first_slot * hidden), grid_.stream_parts,
                     segment.gates * hidden, gradients.bias_hh.as() + segment.first_gate * hidden);
    }
  });
}

}  // namespace cairnn::cpu
