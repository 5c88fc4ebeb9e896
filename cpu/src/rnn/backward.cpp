// A ShardPass's backward pass.

#include <array>
#include <utility>

#include "gemm/gradients.h"
#include "rnn/shard_pass.h"

namespace cairnn::cpu {

Matrix ShardPass::sum_of(const Exchange& exchange, Index turn, Index rows, Range columns) const {
  const Matrix sum = exchange.of(index_, turn).from(0, columns.begin);
  for (int other = 0; other < layer_.division.shards; ++other) {
    if (other == index_) continue;
    simd_.add_matrix(exchange.of(other, turn).from(0, columns.begin), rows, columns.size(), sum);
  }
  return sum;
}

// After the last stage comes the next step, which gives only to the sequences that go on. A reset
// cuts that off, and a sequence that ends here gets the gradient of its last state instead.
Matrix ShardPass::receive(Index phase, const Stage& stage, Index step) const {
  const Range units = stage.block.units, given = schedule_.rows(is_last(stage) ? step + 1 : step);
  const Matrix sum = sum_of(room_.of_steps, phase - 1, given.size(), units);
  if (!is_last(stage)) return sum;
  for (Index i = 0; !schedule_.is_direct() && i < given.size(); ++i) {
    if (schedule_.is_reset(given.begin + i)) zero_rows(sum.from(i), 1, units.size());
  }
  const Index ending = running(step) - given.size();
  zero_rows(sum.from(given.size()), ending, round_up(units.size(), simd_.lanes));
  copy_rows(dh_.from(given.size()), ending, units.size(), sum.from(given.size()));
  return sum;
}

void ShardPass::backward_stage(Index phase, const Stage& stage, Index step,
                               const Sequences& dy) const {
  const Index first_row = schedule_.rows(step).begin;
  CellBlock block = block_at(stage, step);
  block.product = receive(phase, stage, step);
  block.y = {layer_.zeros.data(), 0};
  block.carry = carry_.from(0);
  block.sums = sums_.data() + stage.first_column();
  block.vector_sums = sums_.data() + shard_.slot_columns;
  if (is_last(stage) && dy.data != nullptr) {
    block.y = schedule_.has_steps_of(dy) ? schedule_.step_of(dy, step).from(0, own_h().begin)
                                         : dy_.from(first_row - chunk_rows_.begin);
  }
  stage.backward_units(block);
  if (stage.backward_rows != nullptr) stage.backward_rows(block);
  if (&stage != shard_.stages.data()) return;
  // Once a step has given its carry to the one before, a reset cuts that off too.
  for (Index i = 0; !schedule_.is_direct() && i < block.batch; ++i) {
    if (schedule_.is_reset(first_row + i)) zero_rows(block.carry.from(i), 1, block.units);
  }
}

void ShardPass::send(Index phase, const Stage& stage, Index step, const Sequences& dy) const {
  const Range all_rows = schedule_.rows(step);
  FetchQueue coming;
  if (&stage == shard_.stages.data() && step > 0) {
    coming = fetches_for(step - 1, state_before(step - 1), dy);
  }
  const WeightBlock& block = stage.block;
  const Panels& panels = block.backward.panels;
  for_blocks({0, all_rows.size()}, Gemm::most_rows(block.size()), 1, [&](Range rows) {
    const Matrix gradients = gradients_of(block, all_rows.begin + rows.begin);
    PanelProduct product{
        .left = gemm_.convert(gradients, rows.size(), block.size(), gemm_.left_room(task_)),
        .rows = rows.size(),
        .further = &coming};
    for_panels(panels, step, [&](Index panel, Index next) {
      const Range columns = panels.padded(panel);
      product.result = room_.of_steps.of(index_, phase).from(rows.begin, columns.begin);
      product.columns = columns.size();
      gemm_.multiply_panel(product, block.backward, panel, next);
    });
  });
}

void ShardPass::send_input_gradient(const Sequences& dx) {
  const bool is_whole = layer_.division.shards == 1 && !reverse_;
  const Matrix in_order = is_whole ? schedule_.in_order(dx, chunk_rows_) : Matrix{};
  gemm_.multiply(
      {gradients_of(shard_.input, chunk_rows_.begin), shard_.input.backward, nullptr,
       in_order ? in_order : room_.of_inputs.of(index_, chunks_sent_), chunk_rows_.size()},
      chunk_task_);
  if (!in_order) rows_sent_ = chunk_rows_;
}

void ShardPass::receive_input_gradient(const Sequences& dx) {
  const Range rows = std::exchange(rows_sent_, {});
  const Range columns = layer_.division.units_of(index_, spec_.input_size);
  const Matrix sum = sum_of(room_.of_inputs, chunks_sent_++, rows.size(), columns);
  for_sources(dx, rows, columns, [&](Index i, float* to) {
    if (reverse_) {
      simd_.binary(Binary::add, to, sum.row(i), columns.size(), to);
    } else {
      std::copy_n(sum.row(i), columns.size(), to);
    }
  });
}

template <class Visit>
void ShardPass::for_weight_blocks(const Visit& visit) const {
  auto share = shares_.begin();
  visit(shard_.input, nullptr, (share++)->from(0));
  for (const Stage& stage : shard_.stages) visit(stage.block, &stage, (share++)->from(0));
}

void ShardPass::add_weight_gradients(const LayerArguments& call, const LayerGradients& gradients) {
  std::array<WeightGradient, kMostGradients> all;
  std::size_t count = 0;
  const bool is_first = chunk_steps_.end == schedule_.steps();
  for_weight_blocks([&](const WeightBlock& block, const Stage* stage, Matrix share) {
    const Tensor& wanted = gradients.weights[block.matrix];
    if (!wanted) return;
    const bool is_table = stage == nullptr && spec_.one_hot;
    const bool skips_zeros =
        starts_from_zero_ && stage == shard_.stages.data() && chunk_steps_.begin == 0;
    all.at(count++) = {
        .dy = gradients_of(block, chunk_rows_.begin),
        .x = stage == nullptr ? gather_input(call) : operand_of(*stage, chunk_steps_.begin),
        .dweight = share ? share : block.rows_of(matrix_of(wanted)),
        .outputs = block.size(),
        .inputs = block.inputs,
        .ids = is_table ? ids_.data() : nullptr,
        .first_row = skips_zeros ? running(0) : 0,
        .overwrites = is_first && !is_table && (share || gradients.overwrites)};
  });
  add_gradients(gemm_, {all.data(), count}, chunk_rows_.size(), chunk_task_);
}

void ShardPass::write_initial_gradient(Index phase, const State& initial) const {
  const Range all{0, schedule_.streams()};
  scatter_state(carry_.from(0), all, shard_.units, initial.c);
  if (!initial.h) return;
  const Matrix dh = receive(phase, shard_.stages.back(), -1);
  // A cell without c carries a part of h's gradient instead.
  if (!describe(spec_.cell).has_cell_state) {
    simd_.add_matrix(carry_.from(0), all.size(), own_h().size(), dh);
  }
  scatter_state(dh, all, own_h(), initial.h);
}

bool ShardPass::backward(Index phase, const LayerArguments& call, const LayerGradients& gradients) {
  if (phase == 0) {
    begin(call);
    chunk_steps_ = {schedule_.steps(), schedule_.steps()};
    std::fill_n(sums_.data(), sums_.size(), 0.0F);
    gather_state(gradients.last.h, own_h(), dh_.from(0));
    gather_state(gradients.last.c, shard_.units, carry_.from(0));
  }
  if (rows_sent_.size() > 0) receive_input_gradient(gradients.x);
  const Index stages = std::ssize(shard_.stages), step = schedule_.steps() - 1 - phase / stages;
  if (step < 0) {
    write_initial_gradient(phase, gradients.initial);
    return false;
  }
  if (step < chunk_steps_.begin) {
    take_chunk(step, -1);
    if (gradients.y.data != nullptr && !schedule_.has_steps_of(gradients.y)) {
      gather(gradients.y, own_h(), dy_.from(0));
    }
  }
  const Index index = stages - 1 - phase % stages;
  backward_stage(phase, shard_.stages[index], step, gradients.y);
  if (step > 0 || index > 0 || gradients.initial.h) {
    send(phase, shard_.stages[index], step, gradients.y);
  }
  if (index == 0 && step == chunk_steps_.begin) {
    if (gradients.x.data != nullptr) send_input_gradient(gradients.x);
    add_weight_gradients(call, gradients);
  }
  return true;
}

void ShardPass::hand_in(int piece, const RnnWeights& gradients, bool overwrites) const {
  const auto add = [&](const float* from, Index count, float* to) {
    if (overwrites) {
      std::copy_n(from, count, to);
    } else {
      simd_.binary(Binary::add, to, from, count, to);
    }
  };
  for_weight_blocks([&](const WeightBlock& block, const Stage* stage, Matrix share) {
    const Tensor& matrix = gradients[block.matrix];
    const Tensor& bias = gradients[stage == nullptr ? kBiasIh : kBiasHh];
    const Range mine = layer_.piece_of(block, piece);
    if (matrix && share && schedule_.steps() > 0) {
      block.rows_of(matrix_of(matrix)).for_runs(mine, [&](Range rows, Matrix to) {
        if (stage != nullptr || !spec_.one_hot) {
          return add(share.row(rows.begin), rows.size() * block.inputs, to.data);
        }
        if (overwrites) zero_rows(to, rows.size(), block.inputs);
        simd_.add_transposed(share.from(0, rows.begin), block.inputs, rows.size(), to);
        zero_rows(share.from(0, rows.begin), block.inputs, rows.size());
      });
    }
    if (!bias || block.matrix == kWeightHr) return;
    block.rows_of({bias.as(), 1}).for_runs(mine, [&](Range rows, Matrix to) {
      add(sums_.data() + block.first_column + rows.begin, rows.size(), to.data);
    });
  });
  const float* sums = sums_.data() + shard_.slot_columns;
  std::size_t which = kFirstCellVector;
  for (const CellVector& vector : describe(spec_.cell).vectors) {
    const Index count = vector.per_unit * spec_.hidden_size;
    if (const Tensor& to = gradients[which++]; to && piece == 0) add(sums, count, to.as());
    sums += count;
  }
}

}  // namespace cairnn::cpu
