// RnnLayer's backward pass.

#include <array>

#include "rnn/layer.h"

namespace cairnn::cpu {

void RnnLayer::backward_stage(int task, Index index, Index step, Matrix dy) const {
  const Index hidden = spec_.hidden_size;
  const Panels& panels = stages_[index].groups.front().weights.panels;

  // The gradients flow in from the stage that comes next, which after the last is the next step's.
  const bool is_last = index + 1 == std::ssize(stages_);
  std::span<const GateGroup> sources = stages_[is_last ? 0 : index + 1].groups;
  const Index source_step = is_last ? step + 1 : step;
  if (source_step == spec_.steps) sources = {};

  for_blocks(batch_of(task), Gemm::most_rows(spec_.gate_units()), 1, [&](Range batch) {
    std::array<Left, 2> lefts;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Matrix gradients = gates_at(source_step, batch.begin);
      lefts[i] = gemm_.convert(task, static_cast<int>(i),
                               gradients.from(0, sources[i].first_slot * hidden), batch.size(),
                               sources[i].weights.depth);
    }
    for_panels(task, panels, step, step - 1, batch, [&](Index panel, Index next, Prefetch run) {
      const Range units = panels[panel];
      const Index padded = panels.padded(panel).size();
      CellBlock block = block_at(step, batch, units);
      block.product = gemm_.panel_result(task);
      block.y = dy.from(row_of(step, batch.begin), units.begin);
      block.carry = carry_.from(batch.begin, units.begin);
      block.sums = slot_sums_.from(task / grid_.column_parts, units.begin).data;
      if (sources.empty()) {
        zero_rows(block.product, batch.size(), padded);
        zero_rows(block.carry, batch.size(), units.size());
      }
      for (Index i = 0; i < std::ssize(sources); ++i) {
        gemm_.multiply_panel({.left = lefts[i],
                              .start = i > 0 ? block.product : Matrix{},
                              .result = block.product,
                              .rows = batch.size(),
                              .columns = padded,
                              .ahead = {run.piece(std::ssize(sources), i)}},
                             sources[i].weights, panel, next);
      }
      stages_[index].backward(block);
    });
  });
}

void RnnLayer::backward(const Input& input, Matrix dy, Matrix dx, const RnnWeights& gradients) {
  std::fill_n(slot_sums_.data(), slot_sums_.size(), 0.0F);
  const Index stages = std::ssize(stages_);
  const Index phases = spec_.steps * stages;
  run_phases(phases, [&](int task, Index done) {
    const Index phase = phases - 1 - done;
    backward_stage(task, phase % stages, phase / stages, dy);
  });
  if (dx)
    gemm_.multiply({gates_.from(0), input_weights_back_, nullptr, dx, row_of(spec_.steps, 0)});
  add_weight_gradients(input, gradients);
  add_bias_gradients(gradients);
}

void RnnLayer::add_weight_gradients(const Input& input, const RnnWeights& gradients) const {
  const Index hidden = spec_.hidden_size;
  std::array<WeightGradient, Gemm::kMostGradients> all;
  std::size_t count = 0;
  const Matrix dweight = matrix_of(gradients.weight_ih);
  all[count++] = {.dy = gates_.from(0),
                  .x = input.x,
                  .dweight = spec_.one_hot ? table_gradient_.from(0) : dweight,
                  .outputs = spec_.gate_units(),
                  .inputs = spec_.input_size,
                  .ids = input.ids};
  for (const Stage& stage : stages_) {
    for (const GateGroup& group : stage.groups) {
      all.at(count++) = {.dy = gates_.from(0, group.first_slot * hidden),
                         .x = operand_at(stage, 0, 0),
                         .dweight = matrix_of(gradients.weight_hh).from(group.first_gate * hidden),
                         .outputs = group.gates * hidden,
                         .inputs = hidden};
    }
  }
  gemm_.add_gradients({all.data(), count}, row_of(spec_.steps, 0));
  if (!spec_.one_hot) return;

  const Index symbols = spec_.input_size;
  team_.for_shares(spec_.gate_units(), 8 * 1024 / symbols, kLine, [&](Range columns) {
    const Matrix sums = table_gradient_.from(0, columns.begin);
    simd_.add_transposed(sums, symbols, columns.size(), dweight.from(columns.begin));
    zero_rows(sums, symbols, columns.size());
  });
}

void RnnLayer::add_bias_gradients(const RnnWeights& gradients) const {
  const Index hidden = spec_.hidden_size;
  team_.run(1, [&](int /*task*/) {
    simd_.add_rows(slot_sums_.from(0), grid_.row_parts, spec_.gate_units(), gradients.bias_ih.as());
    for (const Stage& stage : stages_) {
      for (const GateGroup& group : stage.groups) {
        simd_.add_rows(slot_sums_.from(0, group.first_slot * hidden), grid_.row_parts,
                       group.gates * hidden, gradients.bias_hh.as() + group.first_gate * hidden);
      }
    }
  });
}

}  // namespace cairnn::cpu
