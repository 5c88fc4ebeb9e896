// LayerPass's memory, and its forward pass.

#include "rnn/layer_pass.h"

namespace cairnn::cpu {

Activations::Activations(const Simd& simd, const RnnSpec& layer, const Extent& extent,
                         Index chunk_rows, Allocator& allocator) {
  const Index rows = layer.training ? extent.rows : chunk_rows;
  const Index h_stride = kept_stride(layer.width()), c_stride = kept_stride(layer.hidden_size);
  const bool has_c = describe(layer.cell).has_cell_state;
  gates = Buffer(rows, kept_stride(slot_columns_of(simd.cell(layer.cell), layer)), allocator);
  h = Buffer(rows + extent.streams, h_stride, allocator);
  if (has_c) c = Buffer(rows + extent.streams, c_stride, allocator);
  if (extent.is_direct) return;
  h_before = Buffer(rows, h_stride, allocator);
  if (has_c) c_before = Buffer(rows, c_stride, allocator);
}

LayerPass::LayerPass(const RnnLayer& layer, const Gemm& gemm, const Activations& activations,
                     const Options& options, Allocator& allocator)
    : layer_(layer),
      gemm_(gemm),
      kept_(activations),
      options_(options),
      schedule_(options.extent, layer.grid.row_parts, options.reverse) {
  const LayerUse& use = layer.use;
  const Index h_stride = padded_stride(spec_.width()), x_stride = padded_stride(spec_.input_size);
  if (use.backward) {
    carry_ = Buffer(most_streams_, padded_stride(spec_.hidden_size), allocator);
    dh_ = Buffer(most_streams_, h_stride, allocator);
    sums_ = Buffer(layer.grid.row_parts, padded_stride(layer.slot_columns() + layer.vectors.size()),
                   allocator);
  }
  if (!options.gathers) return;
  const Index rows =
      use.backward ? std::max(options.forward_rows, options.backward_rows) : options.forward_rows;
  if (use.backward) dy_ = Buffer(rows, h_stride, allocator);
  if (spec_.one_hot) {
    ids_.resize(rows);
  } else {
    x_ = Buffer(rows, x_stride, allocator);
    if (use.input_gradient) dx_ = Buffer(rows, x_stride, allocator);
  }
}

void LayerPass::arrange(const Batch& batch, const StreamGroup& group, bool starts_from_zero) {
  schedule_.arrange(batch, group);
  call_streams_ = batch.streams;
  starts_from_zero_ = starts_from_zero;
}

void LayerPass::take_chunk(Index first, Index direction, Index most_rows) {
  const auto rows_of = [&](Range steps) {
    return Range{schedule_.first_row(steps.begin), schedule_.first_row(steps.end)};
  };
  chunk_steps_ = {first, first + 1};
  for (Index next = first + direction; next >= 0 && next < schedule_.steps(); next += direction) {
    const Range longer{std::min(first, next), std::max(first, next) + 1};
    if (rows_of(longer).size() > most_rows) break;
    chunk_steps_ = longer;
  }
  chunk_rows_ = rows_of(chunk_steps_);
}

LayerPass::Running LayerPass::sequences(Index step, int part, Range batch) const {
  const auto row_at = [&](Index when) { return schedule_.rows(when, part).begin + batch.begin; };
  const Index running = std::min(batch.end, schedule_.rows(step, part).size());
  return {row_at(step), row_at(std::max<Index>(step - 1, -1)), row_at(-1),
          std::max<Index>(running - batch.begin, 0)};
}

LayerPass::State LayerPass::state_before(Index row, Index row_before) const {
  if (schedule_.is_direct()) return {h_at(row_before), c_at(row_before)};
  return {kept_.h_before.from(row - first_kept_row_), kept_.c_before.from(row - first_kept_row_)};
}

CellBlock LayerPass::block_at(const Stage& stage, const Running& batch, Range units,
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
      .y = is_output ? y.from(batch.row - chunk_rows_.begin, units.begin) : Matrix{},
      .bias = layer_.bias.data() + units.begin,
      .vectors = layer_.vectors.data(),
  };
}

Matrix LayerPass::gather(const Sequences& tensor, Index columns, const Buffer& room) const {
  if (tensor.data == nullptr) return {};
  if (const Matrix rows = schedule_.in_order(tensor, chunk_rows_)) return rows;
  for_sources(tensor, columns, [&](Index i, Index offset) {
    const float* from = tensor.data + offset;
    float* to = room.from(i).data;
    if (tensor.feature_stride == 1) {
      std::copy_n(from, columns, to);
    } else if (tensor.feature_stride == 0) {
      std::fill_n(to, columns, *from);
    } else {
      for (Index k = 0; k < columns; ++k) to[k] = from[k * tensor.feature_stride];
    }
  });
  return room.from(0);
}

LayerPass::Input LayerPass::gather(const Input& input) {
  if (input.rows) return {.rows = input.rows.from(chunk_rows_.begin)};
  if (!spec_.one_hot) return {.rows = gather(input.x, spec_.input_size, x_)};
  if (!options_.gathers) return {.ids = input.ids + chunk_rows_.begin};
  for_sources({.step_stride = call_streams_, .stream_stride = 1}, 1,
              [&](Index i, Index offset) { ids_[i] = input.ids[offset]; });
  return {.ids = ids_.data()};
}

void LayerPass::gather_state(Matrix state, Index columns, Matrix rows) const {
  const Index streams = schedule_.streams();
  if (!state) return zero_rows(rows, streams, columns);
  team_.for_shares(streams, kLeastElements / columns, 1, [&](Range some) {
    for (Index i = some.begin; i < some.end; ++i)
      std::copy_n(state.row(schedule_.stream_of(i - streams)), columns, rows.row(i));
  });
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
  const Running batch = sequences(step, part_of(task), {0, schedule_.streams()});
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
    const Running batch = sequences(step, part_of(task), some);
    const Matrix source = operand_at(stage, batch.row, batch.row_before);
    PanelProduct product{.left = gemm_.convert(task, 0, source, batch.count, stage.depth),
                         .result = gemm_.panel_result(task, stage.weights),
                         .rows = batch.count};
    const Index next_row = sequences(step + 1, part_of(task), some).row;
    const bool fetches = spec_.training && next_row + batch.count <= schedule_.rows();
    const State coming = fetches ? State{h_at(next_row), c_at(next_row)} : State{};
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
      block.ids = spec_.one_hot ? input.ids + (batch.row - chunk_rows_.begin) : nullptr;
      fetch_ahead(block, coming, units);
      stage.forward(block);
    });
    if (stage.forward_rows != nullptr)
      stage.forward_rows(block_at(stage, batch, {0, stage.units}, y));
  });
}

void LayerPass::forward_chunk(const Input& input, const Sequences& y) {
  const Input arranged = gather(input);
  if (!spec_.one_hot) {
    gemm_.multiply({.x = arranged.rows,
                    .right = layer_.input_weights,
                    .y = gates_at(chunk_rows_.begin),
                    .rows = chunk_rows_.size()});
  }
  const Matrix y_rows = schedule_.in_order(y, chunk_rows_);
  const Index first_stage = schedule_.is_direct() ? 0 : 1;
  const Index phases = first_stage + std::ssize(layer_.stages);
  run_phases(chunk_steps_.size() * phases, [&](int task, Index done) {
    const Index step = chunk_steps_.begin + done / phases, stage = done % phases - first_stage;
    if (stage < 0) return hand_state_over(task, step);
    forward_stage(task, layer_.stages[stage], step, arranged, y_rows);
  });
  if (y_rows || y.data == nullptr) return;
  for_sources(y, spec_.width(), [&](Index i, Index offset) {
    std::copy_n(h_at(chunk_rows_.begin + i).data, spec_.width(), y.data + offset);
  });
}

void LayerPass::write_last_state(Range rows, const State& last) const {
  const Index streams = schedule_.streams();
  // Only the last rows are sure to hold enough work for several threads.
  const Index least = rows.end == schedule_.rows() ? kLeastElements / spec_.width() : streams;
  team_.for_shares(streams, least, 1, [&](Range some) {
    for (Index first = some.begin - streams; first < some.end - streams; ++first) {
      const Index row = schedule_.last_row_of(first), stream = schedule_.stream_of(first);
      if (row < rows.begin || row >= rows.end) continue;
      if (last.h) std::copy_n(h_at(row).data, spec_.width(), last.h.row(stream));
      if (last.c) std::copy_n(c_at(row).data, spec_.hidden_size, last.c.row(stream));
    }
  });
}

void LayerPass::forward(const Input& input, const State& initial, const State& last,
                        const Sequences& y) {
  const Index streams = schedule_.streams();
  const bool has_c = describe(spec_.cell).has_cell_state;
  first_kept_row_ = 0;
  gather_state(initial.h, spec_.width(), h_at(-streams));
  if (has_c) gather_state(initial.c, spec_.hidden_size, c_at(-streams));
  write_last_state({-streams, 0}, last);

  for (Index step = 0; step < schedule_.steps(); step = chunk_steps_.end) {
    take_chunk(step, 1, options_.forward_rows);
    if (!spec_.training && step > 0) {
      // The chunk takes the place of the one before, of which only the last step is needed.
      const Range before{schedule_.first_row(step - 1), chunk_rows_.begin};
      const State from{h_at(before.begin), c_at(before.begin)};
      first_kept_row_ = chunk_rows_.begin;
      copy_rows(from.h, before.size(), spec_.width(), h_at(before.begin));
      if (has_c) copy_rows(from.c, before.size(), spec_.hidden_size, c_at(before.begin));
    }
    forward_chunk(input, y);
    write_last_state(chunk_rows_, last);
  }
}

}  // namespace cairnn::cpu
