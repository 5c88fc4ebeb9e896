// What a ShardPass's two directions share: its memory, and where things lie in it.

#include "rnn/shard_pass.h"

namespace cairnn::cpu {

ShardPass::ShardPass(const RnnLayer& layer, const GroupRoom& room, int task, bool reverse,
                     Allocator& allocator)
    : layer_(layer),
      room_(room),
      task_(task),
      reverse_(reverse),
      ids_(spec_.one_hot ? room.extent.chunk_rows : 0),
      schedule_(room.extent, layer.division.groups, reverse) {
  const Extent& extent = room.extent;
  if (!spec_.one_hot) x_ = Buffer(extent.chunk_rows, padded_stride(spec_.input_size), allocator);
  if (!layer.use.backward) return;
  dy_ = Buffer(extent.chunk_rows, padded_stride(own_h().size()), allocator);
  carry_ = Buffer(extent.streams, padded_stride(shard_.units.size()), allocator);
  dh_ = Buffer(extent.streams, padded_stride(own_h().size()), allocator);
  sums_ = Buffer(1, round_up(shard_.slot_columns + layer.vectors.size(), kLine), allocator);
  const auto share_of = [&](const WeightBlock& block) {
    return layer.division.groups > 1 ? Buffer(block.size(), block.inputs, allocator) : Buffer();
  };
  shares_.reserve(1 + shard_.stages.size());
  shares_.push_back(
      spec_.one_hot ? Buffer::zeroed(spec_.input_size, padded_stride(shard_.input.size()), heap())
                    : share_of(shard_.input));
  for (const Stage& stage : shard_.stages) shares_.push_back(share_of(stage.block));
}

void ShardPass::begin(const LayerArguments& call) {
  schedule_.arrange(call.batch, {call.batch, layer_.division.groups, group_});
  shared_ = &call.kept.groups[group_];
  own_ = &call.kept.tasks[task_];
  starts_from_zero_ = !call.initial.h;
}

ShardPass::State ShardPass::state_after(Index step) const {
  const Index row = state_row(step, schedule_.streams());
  return {shared_->h.from(row), own_->c.from(row)};
}

ShardPass::State ShardPass::state_before(Index step) const {
  if (schedule_.is_direct()) return state_after(step - 1);
  return {shared_->h_before.from(state_row(step, 0)), own_->c_before.from(state_row(step, 0))};
}

Matrix ShardPass::operand_of(const Stage& stage, Index step) const {
  return &stage == shard_.stages.data() ? state_before(step).h
                                        : shared_->passed.from(state_row(step, 0));
}

CellBlock ShardPass::block_at(const Stage& stage, Index step) const {
  const State before = state_before(step), after = state_after(step);
  const Range units = stage.block.units;
  const Matrix output = is_last(stage) ? after.h : shared_->passed.from(state_row(step, 0));
  return {
      .batch = running(step),
      .units = units.size(),
      .hidden = shard_.units.size(),
      .gates = gates_at(schedule_.rows(step).begin).from(0, stage.first_column()),
      .h_before = before.h.from(0, own_h().begin),
      .h = output.from(0, units.begin),
      .c_before = before.c,
      .c = after.c,
      .bias = shard_.bias.data(),
      .vectors = layer_.vectors.data(),
  };
}

FetchQueue ShardPass::fetches_for(Index step, const State& state, const Sequences& y) const {
  const Index rows = running(step);
  const Matrix output = schedule_.has_steps_of(y) ? schedule_.step_of(y, step) : Matrix{};
  const bool has_gates = spec_.training || step < chunk_steps_.end;
  // Single runs come first, since they waste no fetches.
  return {Prefetch::of(has_gates ? gates_at(schedule_.rows(step).begin) : Matrix{}, rows,
                       shard_.slot_columns),
          Prefetch::of(state.c, rows, shard_.units.size()),
          Prefetch::of(output.from(0, own_h().begin), rows, own_h().size()),
          Prefetch::of(state.h.from(0, own_h().begin), rows, own_h().size())};
}

void ShardPass::take_chunk(Index first, Index direction) {
  const auto rows_of = [&](Range steps) {
    return Range{schedule_.rows(steps.begin).begin, schedule_.rows(steps.end).begin};
  };
  chunk_steps_ = {first, first + 1};
  for (Index next = first + direction; next >= 0 && next < schedule_.steps(); next += direction) {
    const Range longer{std::min(first, next), std::max(first, next) + 1};
    if (rows_of(longer).size() > room_.extent.chunk_rows) break;
    chunk_steps_ = longer;
  }
  chunk_rows_ = rows_of(chunk_steps_);
}

void ShardPass::gather(const Sequences& tensor, Range columns, Matrix to) const {
  const Index count = columns.size();
  for_sources(tensor, chunk_rows_, columns, [&](Index i, const float* from) {
    if (tensor.feature_stride == 1) {
      std::copy_n(from, count, to.row(i));
    } else if (tensor.feature_stride == 0) {
      std::fill_n(to.row(i), count, *from);
    } else {
      for (Index k = 0; k < count; ++k) to.row(i)[k] = from[k * tensor.feature_stride];
    }
  });
}

Matrix ShardPass::gather_input(const LayerArguments& call) {
  if (call.below != nullptr) {
    return call.below->groups[group_].h.from(schedule_.streams() + chunk_rows_.begin);
  }
  if (spec_.one_hot) {
    const Sequences places{.step_stride = call.batch.streams, .stream_stride = 1};
    for (Index i = 0; i < chunk_rows_.size(); ++i) {
      ids_[i] = call.ids[schedule_.offset_of(chunk_rows_.begin + i, places)];
    }
    return {};
  }
  if (const Matrix rows = schedule_.in_order(call.x, chunk_rows_)) return rows;
  gather(call.x, {0, spec_.input_size}, x_.from(0));
  return x_.from(0);
}

void ShardPass::gather_state(Matrix state, Range units, Matrix rows) const {
  if (!state) return zero_rows(rows, schedule_.streams(), units.size());
  for (Index i = 0; i < schedule_.streams(); ++i) {
    std::copy_n(state.row(schedule_.stream_of(i)) + units.begin, units.size(), rows.row(i));
  }
}

void ShardPass::scatter_state(Matrix rows, Range sequences, Range units, Matrix state) const {
  for (Index i = sequences.begin; state && i < sequences.end; ++i) {
    std::copy_n(rows.row(i), units.size(), state.row(schedule_.stream_of(i)) + units.begin);
  }
}

}  // namespace cairnn::cpu
