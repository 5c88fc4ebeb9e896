// LayerPass's backward pass.

#include <array>

#include "rnn/layer_pass.h"

namespace cairnn::cpu {

// The product holds what the next step gives to the sequences that go on. A reset cuts that off,
// and a sequence that ends here gets the gradient of its last state instead.
void LayerPass::join_gradients(const CellBlock& block, const Running& batch,
                               const Running& going_on, Range units) const {
  for (Index i = 0; i < going_on.count; ++i) {
    if (schedule_.is_reset(going_on.row + i)) zero_rows(block.product.from(i), 1, units.size());
  }
  const Index ending = batch.first_row + schedule_.streams() + going_on.count;
  const Matrix rest = block.product.from(going_on.count);
  zero_rows(rest, batch.count - going_on.count, round_up(units.size(), simd_.lanes));
  copy_rows(dh_.from(ending, units.begin), batch.count - going_on.count, units.size(), rest);
}

// At step -1 there is no cell to run, and what arrives is the initial state's gradient.
void LayerPass::backward_stage(int task, Index index, Index step, Matrix dy) const {
  const Stage& stage = layer_.stages[index];
  // The gradients flow in from the stage that comes next, which after the last is the next step's.
  const bool is_last = index + 1 == std::ssize(layer_.stages);
  const std::span<const RnnLayer::GateGroup> sources =
      layer_.stages[is_last ? 0 : index + 1].groups;
  const Panels& panels = sources.front().weights.panels;
  const int part = part_of(task);

  const Index running = schedule_.rows(step, part).size();
  for_blocks({0, running}, Gemm::most_rows(spec_.gate_units()), 1, [&](Range some) {
    const Running batch = sequences(step, part, some);
    const Running source = is_last ? sequences(step + 1, part, some) : batch;
    const Index first = batch.first_row + schedule_.streams();
    std::array<Left, 2> lefts;
    for (std::size_t i = 0; source.count > 0 && i < sources.size(); ++i) {
      lefts[i] =
          gemm_.convert(task, static_cast<int>(i), slot_at(source.row, sources[i].first_slot),
                        source.count, sources[i].weights.depth);
    }
    State coming;
    if (step > 0) coming = state_before(batch.row_before, sequences(step - 2, part, some).row);
    const auto block_of = [&](Range units) {
      CellBlock block = step < 0 ? CellBlock{} : block_at(stage, batch, units, dy);
      block.product = gemm_.panel_result(task, sources.front().weights);
      if (!block.y) block.y = {layer_.zeros.data(), 0};
      block.carry = carry_.from(first, units.begin);
      const Index first_slot = stage.matrix == kWeightHr ? layer_.cell.slots + 1 : 0;
      block.sums = sums_.from(part, first_slot * spec_.hidden_size + units.begin).data;
      block.vector_sums = sums_.from(part, layer_.slot_columns()).data;
      fetch_ahead(block, coming, units);
      return block;
    };
    for_panels(task, panels, step, step - 1, some, [&](Index panel, Index next, Prefetch run) {
      const Range units = panels[panel];
      const CellBlock block = block_of(units);
      for (Index i = 0; source.count > 0 && i < std::ssize(sources); ++i) {
        gemm_.multiply_panel({.left = lefts[i],
                              .start = i > 0 ? block.product : Matrix{},
                              .result = block.product,
                              .rows = source.count,
                              .columns = panels.padded(panel).size(),
                              .ahead = {run.piece(std::ssize(sources), i)}},
                             sources[i].weights, panel, next);
      }
      if (is_last) join_gradients(block, batch, source, units);
      if (step < 0) {
        return copy_rows(block.product, batch.count, units.size(), dh_.from(first, units.begin));
      }
      stage.backward(block);
      if (index == 0 && stage.backward_rows == nullptr) cut_carry(block, batch);
    });
    if (step >= 0 && stage.backward_rows != nullptr) {
      const CellBlock rows = block_of({0, stage.units});
      stage.backward_rows(rows);
      if (index == 0) cut_carry(rows, batch);
    }
  });
}

void LayerPass::cut_carry(const CellBlock& block, const Running& batch) const {
  for (Index i = 0; i < batch.count; ++i) {
    if (schedule_.is_reset(batch.row + i)) zero_rows(block.carry.from(i), 1, block.units);
  }
}

void LayerPass::backward(const Input& input, const Gradients& gradients) {
  const Index width = spec_.width();
  std::fill_n(sums_.data(), sums_.size(), 0.0F);
  gather_state(gradients.last.h, width, dh_.from(0));
  gather_state(gradients.last.c, spec_.hidden_size, carry_.from(0));

  const Index stages = std::ssize(layer_.stages);
  for (Index end = schedule_.steps(); end > 0; end = chunk_steps_.begin) {
    take_chunk(end - 1, -1, options_.backward_rows);
    const Matrix dy = gather(gradients.y, width, dy_);
    run_phases(chunk_steps_.size() * stages, [&](int task, Index done) {
      backward_stage(task, stages - 1 - done % stages, end - 1 - done / stages, dy);
    });
    if (gradients.x.data != nullptr) write_input_gradient(gradients.x);
    add_weight_gradients(gather(input), gradients.weights,
                         gradients.overwrites && end == schedule_.steps());
  }
  add_vector_gradients(gradients);

  scatter_state(carry_.from(0), spec_.hidden_size, gradients.initial.c);
  if (!gradients.initial.h) return;
  run_phases(1, [&](int task, Index /*done*/) { backward_stage(task, stages - 1, -1, {}); });
  // A cell without c carries a part of h's gradient instead.
  for (Index i = 0; !describe(spec_.cell).has_cell_state && i < schedule_.streams(); ++i) {
    simd_.binary(Binary::add, dh_.from(i).data, carry_.from(i).data, width, dh_.from(i).data);
  }
  scatter_state(dh_.from(0), width, gradients.initial.h);
}

void LayerPass::write_input_gradient(const Sequences& dx) const {
  const Matrix in_order = options_.reverse ? Matrix{} : schedule_.in_order(dx, chunk_rows_);
  const Matrix rows = in_order ? in_order : dx_.from(0);
  gemm_.multiply(
      {gates_at(chunk_rows_.begin), layer_.input_weights_back, nullptr, rows, chunk_rows_.size()});
  if (in_order) return;
  for_sources(dx, spec_.input_size, [&](Index i, Index offset) {
    if (options_.reverse) {
      simd_.binary(Binary::add, dx.data + offset, rows.row(i), spec_.input_size, dx.data + offset);
    } else {
      std::copy_n(rows.row(i), spec_.input_size, dx.data + offset);
    }
  });
}

void LayerPass::add_weight_gradients(const Input& input, const RnnWeights& gradients,
                                     bool overwrites) const {
  std::array<WeightGradient, Gemm::kMostGradients> all;
  std::size_t count = 0;
  const Index first = chunk_rows_.begin;
  const Matrix dweight = matrix_of(gradients[kWeightIh]);
  if (dweight) {
    all[count++] = {.dy = gates_at(first),
                    .x = input.rows,
                    .dweight = spec_.one_hot ? layer_.table_gradient.from(0) : dweight,
                    .outputs = spec_.gate_units(),
                    .inputs = spec_.input_size,
                    .ids = input.ids,
                    .overwrites = overwrites};
  }
  for (const Stage& stage : layer_.stages) {
    const bool skips_zeros = starts_from_zero_ && stage.operand == CellStage::kState && first == 0;
    for (const RnnLayer::GateGroup& group : stage.groups) {
      if (!gradients[stage.matrix]) continue;
      all.at(count++) = {.dy = slot_at(first, group.first_slot),
                         .x = operand_at(stage, first, first - schedule_.streams()),
                         .dweight = matrix_of(gradients[stage.matrix]).from(group.rows.begin),
                         .outputs = group.rows.size(),
                         .inputs = stage.depth,
                         .first_row = skips_zeros ? schedule_.first_row(1) : 0,
                         .overwrites = overwrites};
    }
  }
  gemm_.add_gradients({all.data(), count}, chunk_rows_.size());
  if (!spec_.one_hot || !dweight) return;

  const Index symbols = spec_.input_size;
  team_.for_shares(spec_.gate_units(), 8 * 1024 / symbols, kLine, [&](Range columns) {
    const Matrix sums = layer_.table_gradient.from(0, columns.begin);
    simd_.add_transposed(sums, symbols, columns.size(), dweight.from(columns.begin));
    zero_rows(sums, symbols, columns.size());
  });
}

void LayerPass::add_vector_gradients(const Gradients& gradients) const {
  const auto add = [&](Index column, std::size_t which, Range part) {
    if (!gradients.weights[which]) return;
    float* total = gradients.weights[which].as() + part.begin;
    if (gradients.overwrites) std::fill_n(total, part.size(), 0.0F);
    simd_.add_rows(sums_.from(0, column), layer_.grid.row_parts, part.size(), total);
  };
  team_.run(1, [&](int /*task*/) {
    add(0, kBiasIh, {0, spec_.gate_units()});
    for (const Stage& stage : layer_.stages) {
      for (const RnnLayer::GateGroup& group : stage.groups) {
        if (stage.matrix == kWeightHh)
          add(group.first_slot * spec_.hidden_size, kBiasHh, group.rows);
      }
    }
    Index column = layer_.slot_columns();
    std::size_t which = kFirstCellVector;
    for (const CellVector& vector : describe(spec_.cell).vectors) {
      add(column, which++, {0, vector.per_unit * spec_.hidden_size});
      column += vector.per_unit * spec_.hidden_size;
    }
  });
}

}  // namespace cairnn::cpu
