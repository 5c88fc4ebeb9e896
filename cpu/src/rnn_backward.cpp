// RnnLayer's backward pass.

#include <array>

#include "rnn_layer.h"

namespace cairnn::cpu {
namespace {

void zero_rows(Matrix matrix, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) std::fill_n(matrix.row(row), columns, 0.0F);
}

}  // namespace

Products::Linear RnnLayer::input_gradient(Matrix dx, Index step, Index stream, Index rows) const {
  return {gates_at(step, stream), input_weights_back_, nullptr, dx.from(row_of(step, stream)), rows,
          spec_.input_size};
}

void RnnLayer::backward_stage(int task, Stage stage, Index step, Matrix dy) const {
  const StepGrid grid = backward_grid_;
  const Index hidden = spec_.hidden_size;
  const Index width = products_.panel_width();
  const Range panels = share(divide_up(hidden, width), grid.unit_parts, task % grid.unit_parts);
  const Range mine = share(spec_.streams, grid.stream_parts, task / grid.unit_parts);

  // The gradients that flow in are the next step's, except for that of r h.
  std::span<const Segment> sources = segments_;
  if (stage == Stage::reset_candidate) sources = sources.first(1);
  if (stage == Stage::reset_gates) sources = sources.last(1);
  const Index source_step = stage == Stage::reset_gates ? step : step + 1;
  if (source_step == spec_.steps) sources = {};

  for_blocks(mine, Products::most_rows(gate_columns()), 1, [&](Range streams) {
    std::array<Left, 2> lefts;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Matrix gradients = gates_at(source_step, streams.begin);
      lefts[i] = products_.convert(task, static_cast<int>(i),
                                   gradients.from(0, sources[i].first_slot * hidden),
                                   streams.size(), sources[i].weights.depth);
    }
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const Index first = panel * width;
      CellBlock block = block_at(step, streams, first, width);
      block.product = products_.panel_result(task);
      block.y = dy.from(row_of(step, streams.begin), first);
      block.carry = carry_.from(streams.begin, first);
      if (sources.empty()) {
        zero_rows(block.product, streams.size(), width);
        zero_rows(block.carry, streams.size(), block.units);
      }
      for (std::size_t i = 0; i < sources.size(); ++i) {
        products_.multiply_panel({.left = lefts[i],
                                  .start = i > 0 ? block.product : Matrix{},
                                  .result = block.product,
                                  .rows = streams.size(),
                                  .columns = round_up(block.units, simd_.lanes)},
                                 sources[i].weights, panel);
      }
      simd_.cell_backward(stage, block);
    }
  });
}

void RnnLayer::backward(const Input& input, Matrix dy, Matrix dx, const RnnWeights& gradients) {
  const StepGrid grid = backward_grid_;
  const auto for_stages = [&](const auto& visit) {
    std::for_each(stages_.rbegin(), stages_.rend(), [&](const auto& each) { visit(each.stage); });
  };
  if (grid.unit_parts > 1) {
    for (Index step = spec_.steps - 1; step >= 0; --step) {
      for_stages([&](Stage stage) {
        team_.run(grid.tasks(), [&](int task) { backward_stage(task, stage, step, dy); });
      });
    }
  } else {
    team_.run(grid.tasks(), [&](int task) {
      const Range mine = share(spec_.streams, grid.stream_parts, task);
      for (Index step = spec_.steps - 1; step >= 0; --step) {
        for_stages([&](Stage stage) { backward_stage(task, stage, step, dy); });
        if (dx && inputs_in_step_) {
          products_.multiply(task, input_gradient(dx, step, mine.begin, mine.size()),
                             {0, input_weights_back_.panels});
        }
      }
    });
  }
  if (dx && !inputs_in_step_) products_.multiply(input_gradient(dx, 0, 0, row_of(spec_.steps, 0)));
  add_weight_gradients(input, gradients);
  if (spec_.one_hot) add_table_gradient(input.ids, gradients);
}

void RnnLayer::add_weight_gradients(const Input& input, const RnnWeights& gradients) const {
  const Index hidden = spec_.hidden_size;
  std::array<WeightGradient, 3> all;
  std::size_t count = 0;
  if (!spec_.one_hot) {
    all[count++] = {gates_.from(0),         input.x,        matrix_of(gradients.weight_ih),
                    gradients.bias_ih.as(), gate_columns(), spec_.input_size};
  }
  for (const Segment& segment : segments_) {
    const bool of_reset_state = spec_.cell == Cell::gru_reset_before && segment.first_gate > 0;
    const Index first = segment.first_gate * hidden;
    all[count++] = {.dy = gates_.from(0, segment.first_slot * hidden),
                    .x = of_reset_state ? gates_.from(0, 3 * hidden) : h_.from(0),
                    .dweight = matrix_of(gradients.weight_hh).from(first),
                    .dbias = gradients.bias_hh.as() + first,
                    .outputs = segment.gates * hidden,
                    .inputs = hidden};
  }
  products_.add_gradients({all.data(), count}, row_of(spec_.steps, 0));
}

void RnnLayer::add_table_gradient(const std::int32_t* ids, const RnnWeights& gradients) const {
  const Index rows = row_of(spec_.steps, 0);
  const Index symbols = spec_.input_size;
  team_.for_shares(gate_columns(), 16 * 1024 / (rows + symbols), kLine, [&](Range columns) {
    const Matrix sums = table_gradient_.from(0, columns.begin);
    zero_rows(sums, symbols, columns.size());
    simd_.scatter_rows(gates_.from(0, columns.begin), rows, columns.size(), ids, sums);
    simd_.add_rows(sums, symbols, columns.size(), gradients.bias_ih.as() + columns.begin);
    simd_.add_transposed(sums, symbols, columns.size(),
                         matrix_of(gradients.weight_ih).from(columns.begin));
  });
}

}  // namespace cairnn::cpu
