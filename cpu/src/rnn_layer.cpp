#include "rnn_layer.h"

#include <limits>

namespace cairnn::cpu {
namespace {

/// The weights, in floats, that stay in a core's L2 cache beside a step's activations.
constexpr Index kCachedWeights = 192 * 1024;

void copy_rows(Matrix from, Index rows, Index columns, Matrix to) {
  for (Index row = 0; row < rows; ++row) std::copy_n(from.row(row), columns, to.row(row));
}

}  // namespace

RnnLayer::RnnLayer(const Products& products, const RnnSpec& spec)
    : products_(products), simd_(products.simd()), team_(products.team()), spec_(spec) {
  lay_out_weights();
  const Index hidden = spec.hidden_size;
  forward_grid_ = choose_grid(stages_.back().weights.panels);
  backward_grid_ = choose_grid(divide_up(hidden, products.panel_width()));
  inputs_in_step_ = !spec.one_hot && forward_grid_.unit_parts == 1 &&
                    backward_grid_.unit_parts == 1 && forward_grid_.tasks() == team_.size() &&
                    spec.streams >= 5 * forward_grid_.stream_parts &&
                    gate_columns() * (hidden + spec.input_size) <= 2 * kCachedWeights;
  constexpr Index kChunkRowsPerTask = 384;
  chunk_steps_ = std::min(spec.steps, divide_up(kChunkRowsPerTask * team_.size(), spec.streams));

  const Index slots = spec.cell == Cell::rnn ? 1 : 4;
  const Index kept_steps = spec.training ? spec.steps : chunk_steps_;
  gates_ = Buffer(kept_steps * spec.streams, padded_stride(slots * hidden));
  bias_ = Buffer(1, slots * hidden);
  h_ = Buffer(row_of(spec.steps + 1, 0), padded_stride(hidden));
  if (spec.cell == Cell::lstm) c_ = Buffer(row_of(spec.steps + 1, 0), padded_stride(hidden));
  if (spec.training) carry_ = Buffer(spec.streams, padded_stride(hidden));
  if (spec.one_hot) {
    table_ = Buffer(spec.input_size, padded_stride(gate_columns()));
    if (spec.training) table_gradient_ = Buffer(spec.input_size, padded_stride(gate_columns()));
  }
}

void RnnLayer::lay_out_weights() {
  switch (spec_.cell) {
    case Cell::rnn:
      stages_ = {{Stage::rnn, 0, 1}};
      segments_ = {{0, 1, 0}};
      break;
    case Cell::lstm:
      stages_ = {{Stage::lstm, 0, 4}};
      segments_ = {{0, 4, 0}};
      break;
    case Cell::gru:
      stages_ = {{Stage::gru, 0, 3}};
      segments_ = {{0, 2, 0}, {2, 1, 3}};
      break;
    case Cell::gru_reset_before:
      stages_ = {{Stage::reset_gates, 0, 2}, {Stage::reset_candidate, 2, 1}};
      segments_ = {{0, 2, 0}, {2, 1, 2}};
      break;
  }
  if (!spec_.training) segments_.clear();

  const Index hidden = spec_.hidden_size;
  std::vector<Packed*> all{&input_weights_, &input_weights_back_};
  for (ForwardStage& stage : stages_) {
    stage.units = kPanelVectors / stage.gates * simd_.lanes;
    stage.weights =
        products_.layout(hidden, divide_up(hidden, stage.units), stage.gates * stage.units);
    all.push_back(&stage.weights);
  }
  for (Segment& segment : segments_) {
    segment.weights = products_.layout(segment.gates * hidden, hidden);
    all.push_back(&segment.weights);
  }
  if (!spec_.one_hot) {
    input_weights_ = products_.layout(spec_.input_size, gate_columns());
    if (spec_.training) input_weights_back_ = products_.layout(gate_columns(), spec_.input_size);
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

StepGrid RnnLayer::choose_grid(Index unit_panels) const {
  // Costs are in vector multiply-adds. A tile of few streams waits for its weights, and far longer
  // if they come from beyond the L2 cache.
  constexpr Index kMeetingCost = 12'000;
  StepGrid best;
  Index least = std::numeric_limits<Index>::max();
  for (int unit_parts = 1; unit_parts <= std::min<Index>(team_.size(), unit_panels); ++unit_parts) {
    const Index weights =
        gate_columns() * spec_.hidden_size * divide_up(unit_panels, unit_parts) / unit_panels;
    const Index fetch_cost = weights <= kCachedWeights ? 3 : 16;
    const Index most_parts = std::min<Index>(team_.size() / unit_parts, spec_.streams);
    const Index streams = divide_up(spec_.streams, most_parts);
    const Index cost = weights / simd_.lanes * (streams + fetch_cost) +
                       (unit_parts > 1 ? kMeetingCost * static_cast<Index>(stages_.size()) : 0);
    if (cost < least) {
      least = cost;
      best = {static_cast<int>(divide_up(spec_.streams, streams)), unit_parts};
    }
  }
  return best;
}

void RnnLayer::pack_recurrent(const ForwardStage& stage, Matrix weight, Range panels) const {
  const Index hidden = spec_.hidden_size;
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Index first = panel * stage.units;
    const Index units = std::min(stage.units, hidden - first);
    for (Index gate = 0; gate < stage.gates; ++gate) {
      simd_.pack_transposed(
          products_.format(), weight.from((stage.first_gate + gate) * hidden + first), units,
          hidden, stage.weights.panel(panel).from(0, gate * round_up(units, simd_.lanes)));
    }
  }
}

void RnnLayer::set_weights(const RnnWeights& weights) {
  const Index hidden = spec_.hidden_size;
  const Matrix input = matrix_of(weights.weight_ih);
  const Matrix recurrent = matrix_of(weights.weight_hh);
  const int tasks = team_.tasks_for(packed_.size() + table_.size(), 16 * 1024);
  team_.run(tasks, [&](int task) {
    const auto mine = [&](const Packed& packed) { return share(packed.panels, tasks, task); };
    products_.pack_transposed(input, gate_columns(), input_weights_, mine(input_weights_));
    products_.pack(input, spec_.input_size, input_weights_back_, mine(input_weights_back_));
    for (const ForwardStage& stage : stages_) pack_recurrent(stage, recurrent, mine(stage.weights));
    for (const Segment& segment : segments_) {
      products_.pack(recurrent.from(segment.first_gate * hidden), hidden, segment.weights,
                     mine(segment.weights));
    }
    if (spec_.one_hot) {
      const Range columns = share(gate_columns(), tasks, task, kLine);
      simd_.pack_transposed(Format::fp32, input.from(columns.begin), columns.size(),
                            spec_.input_size, table_.from(0, columns.begin));
    }
    if (task > 0) return;
    const Index summed = spec_.cell == Cell::gru ? 2 * hidden : gate_columns();
    simd_.binary(Binary::add, weights.bias_ih.as(), weights.bias_hh.as(), summed, bias_.data());
    if (spec_.cell == Cell::gru) {
      std::copy_n(weights.bias_ih.as() + summed, hidden, bias_.data() + summed);
      std::copy_n(weights.bias_hh.as() + summed, hidden, bias_.data() + summed + hidden);
    }
  });
}

CellBlock RnnLayer::block_at(Index step, Range streams, Index first_unit, Index units) const {
  const Index before = row_of(step, streams.begin);
  const Index after = before + spec_.streams;
  return {
      .streams = streams.size(),
      .units = std::min(units, spec_.hidden_size - first_unit),
      .hidden = spec_.hidden_size,
      .gates = gates_at(step, streams.begin).from(0, first_unit),
      .h_before = h_.from(before, first_unit),
      .h = h_.from(after, first_unit),
      .c_before = c_.from(before, first_unit),
      .c = c_.from(after, first_unit),
  };
}

Products::Linear RnnLayer::input_product(const Input& input, Index step, Index stream,
                                         Index rows) const {
  return {input.x.from(row_of(step, stream)),
          input_weights_,
          nullptr,
          gates_at(step, stream),
          rows,
          gate_columns()};
}

void RnnLayer::forward_stage(int task, const ForwardStage& stage, Index step, const Input& input,
                             Matrix y) const {
  const StepGrid grid = forward_grid_;
  const Index hidden = spec_.hidden_size;
  const Range panels = share(stage.weights.panels, grid.unit_parts, task % grid.unit_parts);
  const Range mine = share(spec_.streams, grid.stream_parts, task / grid.unit_parts);
  for_blocks(mine, Products::most_rows(hidden), 1, [&](Range streams) {
    const Index row = row_of(step, streams.begin);
    const Matrix source = stage.stage == Stage::reset_candidate
                              ? gates_at(step, streams.begin).from(0, 3 * hidden)
                              : h_.from(row);
    PanelProduct product{.left = products_.convert(task, 0, source, streams.size(), hidden),
                         .result = products_.panel_result(task),
                         .rows = streams.size()};
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const Index first = panel * stage.units;
      CellBlock block = block_at(step, streams, first, stage.units);
      product.columns = stage.gates * round_up(block.units, simd_.lanes);
      products_.multiply_panel(product, stage.weights, panel);
      block.product = product.result;
      block.y = y.from(row, first);
      block.input = spec_.one_hot ? table_.from(0, first) : block.gates;
      block.ids = spec_.one_hot ? input.ids + row : nullptr;
      block.bias = bias_.data() + first;
      simd_.cell_forward(stage.stage, block);
    }
  });
}

void RnnLayer::forward(const Input& input, Matrix h, Matrix c, Matrix y) {
  const Index streams = spec_.streams;
  const StepGrid grid = forward_grid_;
  copy_rows(h, streams, spec_.hidden_size, h_.from(0));
  if (c) copy_rows(c, streams, spec_.hidden_size, c_.from(0));

  const bool hoisted = !spec_.one_hot && !inputs_in_step_;
  const Index chunk = hoisted ? chunk_steps_ : spec_.steps;
  for (Index begin = 0; begin < spec_.steps; begin += chunk) {
    const Index end = std::min(begin + chunk, spec_.steps);
    if (hoisted) products_.multiply(input_product(input, begin, 0, (end - begin) * streams));
    if (grid.unit_parts > 1) {
      for (Index step = begin; step < end; ++step) {
        for (const ForwardStage& stage : stages_) {
          team_.run(grid.tasks(), [&](int task) { forward_stage(task, stage, step, input, y); });
        }
      }
      continue;
    }
    team_.run(grid.tasks(), [&](int task) {
      const Range mine = share(streams, grid.stream_parts, task);
      for (Index step = begin; step < end; ++step) {
        if (inputs_in_step_) {
          products_.multiply(task, input_product(input, step, mine.begin, mine.size()),
                             {0, input_weights_.panels});
        }
        for (const ForwardStage& stage : stages_) forward_stage(task, stage, step, input, y);
      }
    });
  }

  const Index last = row_of(spec_.steps, 0);
  copy_rows(h_.from(last), streams, spec_.hidden_size, h);
  if (c) copy_rows(c_.from(last), streams, spec_.hidden_size, c);
}

}  // namespace cairnn::cpu
