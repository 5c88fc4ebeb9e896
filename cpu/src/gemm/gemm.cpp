#include "gemm/gemm.h"

#include <limits>

namespace cairnn::cpu {
namespace {

// Block sizes. A left block and two panels fit in half of a 1 MiB L2 cache.
constexpr Index kBlockRows = 192;
constexpr Index kBlockDepth = 512;
constexpr Index kGradientDepth = 128;
constexpr Index kGradientOutputs = 384;

/// Rows this far apart, or a multiple of it, share too few cache sets to be read down a column.
constexpr Index kCrowdedStride = 512;
/// The columns of a right side that repay spreading such rows out first.
constexpr Index kRepaysCopy = 256;

// A task's scratch space: a panel or its result, a left side, and the inputs of gradients.
constexpr Index kLeftFloats = 256 * 1024;
constexpr Index kPackedInputFloats = 512 * 1024;
constexpr Index kPanelFloats = std::max(kBlockRows, 2 * kGradientDepth) * kWidestPanel;

/// Weights in place are read in long runs, a few rows at a time, which the processor fetches ahead.
constexpr Index kInPlaceColumns = 256;
constexpr Index kInPlaceDepth = 32;
static_assert(kBlockRows * padded_stride(kPanelVectors * kInPlaceColumns) <= kLeftFloats);

/// The multiply-adds that repay handing work to another thread.
constexpr Index kLeastProductWork = 200'000;

/// The grid, cut at the given grains, whose slowest task is fastest. It counts the arithmetic and
/// the inputs that a task fetches.
Grid choose_grid(int tasks, Index rows, Index row_grain, Index columns, Index column_grain) {
  constexpr Index kFetchCost = 24;  // in multiply-adds
  Grid best{tasks, 1};
  Index least = std::numeric_limits<Index>::max();
  for (int parts = 1; parts <= std::min<Index>(tasks, divide_up(columns, column_grain)); ++parts) {
    const Index height = std::min(rows, round_up(divide_up(rows, tasks / parts), row_grain));
    const Index width = std::min(columns, round_up(divide_up(columns, parts), column_grain));
    const Index cost = height * width + kFetchCost * (height + width);
    if (cost < least) {
      least = cost;
      best = {tasks / parts, parts};
    }
  }
  return best;
}

Index width_of(const WeightGradient& each) { return each.x && each.dweight ? each.inputs : 0; }

Format format_for(const Simd& simd, Precision precision) {
  if (precision != Precision::bf16) return Format::fp32;
  return simd.multiply_pairs != nullptr ? Format::paired : Format::rounded;
}

}  // namespace

Gemm::Gemm(const Simd& simd, Team& team, Precision precision, Allocator& allocator)
    : simd_(simd),
      team_(team),
      precision_(precision),
      format_(format_for(simd, precision)),
      multiply_(format_ == Format::paired ? simd.multiply_pairs : simd.multiply),
      scratch_(team.size(), kPanelFloats + kLeftFloats + kPackedInputFloats, allocator) {}

Panels Gemm::cut(Index columns, Index parts, Index vectors) const {
  const Index all = divide_up(columns, simd_.lanes);
  const Index count = std::min(all, round_up(divide_up(all, vectors), parts));
  return {columns, count, simd_.lanes,
          divide_up(all << Panels::kFractionBits, std::max<Index>(count, 1))};
}

Packed Gemm::layout(Index depth, const Panels& panels, Index gates) const {
  const Index widest = divide_up(panels.columns, std::max<Index>(panels.count, 1));
  const Index stride = gates * round_up(widest, simd_.lanes);
  return {nullptr, depth, panels, gates, packed_depth(format_, depth) * stride};
}

Packed Gemm::in_place(Storage storage, Index depth, Index columns, Index parts, Index gates) const {
  return {nullptr, depth, cut(columns, parts, kInPlaceColumns / simd_.lanes), gates, 0, storage};
}

void Gemm::pack(Matrix from, const Packed& to, Range panels) const {
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Range columns = to.panels[panel];
    simd_.pack_rows(format_, from.from(0, columns.begin), to.depth, columns.size(),
                    to.panel(panel));
  }
}

void Gemm::pack_depth(const Packed& to, Range depth) const {
  const auto pack_run = [&](Index first, Index rows, Matrix from) {
    for (Index panel = 0; panel < to.panels.count; ++panel) {
      const Range columns = to.panels[panel];
      simd_.pack_rows(format_, from.from(0, columns.begin), rows, columns.size(),
                      to.panel(panel).from(packed_depth(format_, first)));
    }
  };
  to.source.for_runs(depth, [&](Range run, Matrix from) {
    // A pair can have a row in each of two runs. The second one packs it anew.
    const Index odd = format_ == Format::paired ? run.begin % 2 : 0;
    if (odd != 0) {
      float* before = to.source.at(run.begin - 1).data;
      pack_run(run.begin - 1, 2, {before, from.data - before});
    }
    // A few rows at a time, the source is read in order.
    for_blocks({odd, run.size()}, kLine, 2, [&](Range rows) {
      pack_run(run.begin + rows.begin, rows.size(), from.from(rows.begin));
    });
  });
}

void Gemm::pack_transposed(const SpacedRows& from, const Packed& to, Range panels,
                           Index gate) const {
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Range columns = to.panels[panel];
    simd_.pack_transposed(format_, from.below(columns.begin), columns.size(), to.depth,
                          to.panel(panel).from(0, gate * round_up(columns.size(), simd_.lanes)));
  }
}

Index Gemm::most_rows(Index depth) {
  return std::min(kBlockRows, kLeftFloats / padded_stride(depth));
}

Left Gemm::convert(int task, Matrix x, Index rows, Index depth) const {
  if (format_ == Format::fp32) return {x.data, x.stride};
  const Matrix converted{scratch_.from(task, kPanelFloats).data,
                         padded_stride(packed_depth(format_, depth))};
  simd_.pack_columns(format_, x, rows, depth, converted);
  return {converted.data, converted.stride};
}

Matrix Gemm::panel_result(int task, const Packed& right) const {
  if (right.storage == Storage::packed) return {scratch_.from(task).data, panel_width()};
  // In fp32, no left side is converted.
  const Index widest = divide_up(right.panels.columns, right.panels.count);
  return {scratch_.from(task, kPanelFloats).data,
          padded_stride(right.gates * round_up(widest, simd_.lanes))};
}

void Gemm::multiply_in_place(const PanelProduct& product, const Packed& right,
                             Range columns) const {
  if (right.storage == Storage::in_place_transposed) {
    const Matrix x{const_cast<float*>(product.left.data), product.left.row_stride};
    for (Index gate = 0; gate < right.gates; ++gate) {
      const Matrix result = product.result.from(0, gate * round_up(columns.size(), simd_.lanes));
      right.source.below(gate * right.panels.columns + columns.begin)
          .for_runs({0, columns.size()}, [&](Range run, Matrix weights) {
            simd_.multiply_dots(x, product.rows, right.depth, weights, run.size(),
                                result.from(0, run.begin));
          });
    }
    return;
  }
  alignas(64) float panel[kInPlaceDepth * kWidestPanel];
  for_blocks({0, right.depth}, kInPlaceDepth, 4, [&](Range depth) {
    for_blocks({0, columns.size()}, panel_width(), simd_.lanes, [&](Range some) {
      const Matrix packed{panel, round_up(some.size(), simd_.lanes)};
      right.source.for_runs(depth, [&](Range run, Matrix weights) {
        simd_.pack_rows(Format::fp32, weights.from(0, columns.begin + some.begin), run.size(),
                        some.size(), packed.from(run.begin - depth.begin));
      });
      multiply_({.left = product.left.from(0, depth.begin),
                 .panel = panel,
                 .start = (depth.begin > 0 ? product.result : product.start).from(0, some.begin),
                 .result = product.result.from(0, some.begin),
                 .rows = product.rows,
                 .depth = depth.size(),
                 .columns = some.size()});
    });
  });
}

void Gemm::multiply_panel(PanelProduct product, const Packed& right, Index panel,
                          Index next) const {
  if (right.storage != Storage::packed) {
    return multiply_in_place(product, right, right.panels[panel]);
  }
  const Left left = product.left;
  const Index all = packed_depth(format_, right.depth);
  const Matrix mine = right.panel(panel);
  for_blocks({0, all}, kBlockDepth, 4, [&](Range depth) {
    product.left = left.from(0, depth.begin);
    product.panel = mine.row(depth.begin);
    product.depth = depth.size();
    if (next != kNoPanel) {
      const Matrix weights = depth.end < all ? mine.from(depth.end) : right.panel(next);
      product.ahead[0] = {{weights.data}, depth.size() * weights.stride};
    }
    multiply_(product);
    product.start = product.result;
    product.ahead = {};
  });
}

void Gemm::multiply(int task, const Linear& linear, Range all_rows, Range panels) const {
  const Packed& right = linear.right;
  if (right.storage != Storage::packed) {
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      multiply_in_place({.left = {linear.x.row(all_rows.begin), linear.x.stride},
                         .result = linear.y.from(all_rows.begin, right.panels[panel].begin),
                         .rows = all_rows.size()},
                        right, right.panels[panel]);
    }
    return;
  }
  for_blocks(all_rows, kBlockRows, 6, [&](Range rows) {
    for_blocks({0, right.depth}, kBlockDepth, 8, [&](Range depth) {
      PanelProduct product{
          .left = convert(task, linear.x.from(rows.begin, depth.begin), rows.size(), depth.size()),
          .rows = rows.size(),
          .depth = packed_depth(format_, depth.size()),
      };
      // What the next sweep reads of x: more of these rows, or the start of the next ones.
      const bool goes_deeper = depth.end < right.depth;
      FetchQueue coming{
          Prefetch::of(goes_deeper ? linear.x.from(rows.begin, depth.end) : linear.x.from(rows.end),
                       goes_deeper ? rows.size() : std::min(rows.size(), all_rows.end - rows.end),
                       depth.size())};
      if (coming[0].from) product.further = &coming;
      const Index skipped = packed_depth(format_, depth.begin);
      const Matrix next_sweep =
          right.panel(panels.begin).from(depth.end < right.depth ? skipped + product.depth : 0);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Range columns = right.panels[panel];
        const Matrix bias = Matrix{linear.bias, 0}.from(0, columns.begin);
        product.panel = right.panel(panel).row(skipped);
        product.result = linear.y.from(rows.begin, columns.begin);
        product.start = depth.begin > 0 ? product.result : bias;
        product.columns = columns.size();
        const Matrix next =
            panel + 1 < panels.end ? right.panel(panel + 1).from(skipped) : next_sweep;
        product.ahead[0] = {{next.data}, product.depth * next.stride};
        multiply_(product);
      }
    });
  });
}

void Gemm::multiply(const Linear& linear, int task) const {
  const Panels& panels = linear.right.panels;
  if (task != kWholeTeam) return multiply(task, linear, {0, linear.rows}, {0, panels.count});
  // With few rows, the time goes into reading the weights.
  const Index work = std::max<Index>(linear.rows, 4) * panels.columns * linear.right.depth;
  const Grid grid = choose_grid(team_.tasks_for(work, kLeastProductWork), linear.rows, 1,
                                panels.columns, panel_width());
  team_.run(grid.tasks(), [&](int k) {
    multiply(k, linear, grid.rows(k, linear.rows), grid.columns(k, panels.count));
  });
}

void Gemm::multiply_unpacked(int task, const Unpacked& problem) const {
  if (problem.depth == 0) return zero_rows(problem.y, problem.rows, problem.columns);
  for_blocks({0, problem.depth}, kPanelFloats / kWidestPanel, 4, [&](Range depth) {
    for_blocks({0, problem.columns}, panel_width(), simd_.lanes, [&](Range columns) {
      const Matrix panel{panel_result(task).data, round_up(columns.size(), simd_.lanes)};
      if (problem.right_is_transposed) {
        simd_.pack_transposed(Format::fp32, problem.right.from(columns.begin, depth.begin),
                              columns.size(), depth.size(), panel);
      } else {
        simd_.pack_rows(Format::fp32, problem.right.from(depth.begin, columns.begin), depth.size(),
                        columns.size(), panel);
      }
      const Matrix result = problem.y.from(0, columns.begin);
      simd_.multiply({.left = problem.left.from(0, depth.begin),
                      .panel = panel.data,
                      .start = depth.begin > 0 ? result : Matrix{},
                      .result = result,
                      .rows = problem.rows,
                      .depth = depth.size(),
                      .columns = columns.size()});
    });
  });
}

Left Gemm::convert_outputs(int task, const GradientBlock& block) const {
  const Matrix dy = block.dy();
  const bool crowded = dy.stride % kCrowdedStride == 0 && block.inputs.size() >= kRepaysCopy;
  if (format_ == Format::fp32 && !crowded) return {dy.data, 1, dy.stride};
  const Matrix converted{scratch_.from(task, kPanelFloats).data,
                         padded_stride(block.outputs.size())};
  simd_.pack_rows(format_, dy, block.rows.size(), block.outputs.size(), converted);
  return {converted.data, 1, converted.stride};
}

void Gemm::add_gradient(int task, const GradientBlock& block, Left dy,
                        const GradientBlock& next) const {
  const WeightGradient& gradient = *block.of;
  const Index rows = block.rows.size(), outputs = block.outputs.size();
  const Panels panels = cut(block.inputs.size());
  const auto x_to_fetch = [&](const GradientBlock& of, Index column) -> Prefetch {
    const Index columns = std::min(panel_width(), of.inputs.size() - column);
    if (!of.is_x_packed) return Prefetch::of(of.x().from(0, column), of.rows.size(), columns);
    const Index depth = packed_depth(format_, of.rows.size());
    return {{of.packed_x + depth * column}, depth * columns};
  };
  FetchQueue coming;
  if (next.dy().data != block.dy().data) {
    coming[0] = Prefetch::of(next.dy(), next.rows.size(), next.outputs.size());
  }
  PanelProduct product{.depth = packed_depth(format_, rows), .further = &coming};
  for (Index panel = 0; panel < panels.count; ++panel) {
    const Range columns = panels[panel];
    const Matrix packed{block.packed_x != nullptr ? block.packed_x + product.depth * columns.begin
                                                  : panel_result(task).data,
                        panels.padded(panel).size()};
    if (!block.is_x_packed) {
      simd_.pack_rows(format_, block.x().from(0, columns.begin), rows, columns.size(), packed);
    }
    product.panel = packed.data;
    product.columns = columns.size();
    product.ahead[0] =
        panel + 1 < panels.count ? x_to_fetch(block, columns.end) : x_to_fetch(next, 0);
    const bool is_first = gradient.overwrites && block.rows.begin == gradient.first_row;
    gradient.dweight.for_runs(block.outputs, [&](Range run, Matrix to) {
      product.left = dy.from(run.begin - block.outputs.begin, 0);
      product.rows = run.size();
      product.result = to.from(0, block.inputs.begin + columns.begin);
      product.start = is_first ? Matrix{} : product.result;
      multiply_(product);
      product.ahead = {};
    });
  }
  if (gradient.ids != nullptr) {
    simd_.scatter_rows(block.dy(), rows, outputs, gradient.ids + block.rows.begin,
                       gradient.dweight.at(0).from(0, block.outputs.begin));
  }
  if (gradient.dbias != nullptr && block.inputs.begin == 0) {
    simd_.add_rows(block.dy(), rows, outputs, gradient.dbias + block.outputs.begin);
  }
}

void Gemm::add_gradients(int task, std::span<const WeightGradient> gradients, Index rows, int parts,
                         int part) const {
  // Deeper blocks pass over the gradients less often. With narrower vectors that traffic is
  // hidden anyway, and a panel that stays in the L1 cache gains more.
  const Index depth = kGradientDepth * (simd_.lanes >= kLine ? 2 : 1);
  std::array<GradientBlock, kMostGradients> mine;
  Index slices = 0;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const WeightGradient& each = gradients[i];
    const Grid grid = choose_grid(parts, each.outputs, kLine, width_of(each), 2 * kLine);
    if (part >= grid.tasks()) continue;
    mine[i] = {.of = &each,
               .outputs = grid.rows(part, each.outputs, kLine),
               .inputs = grid.columns(part, width_of(each), 2 * kLine)};
    slices = std::max(slices, divide_up(mine[i].outputs.size(), kGradientOutputs));
  }
  // If several slices of the outputs meet an x, it is packed once, as far as there is room.
  for (Index taken = 0; GradientBlock & all : mine) {
    const Index floats = depth * round_up(all.inputs.size(), simd_.lanes);
    if (slices == 1 || taken + floats > kPackedInputFloats) continue;
    all.packed_x = scratch_.from(task, kPanelFloats + kLeftFloats + taken).data;
    taken += floats;
  }
  // The gradients are innermost, so that they share dy. A block runs once the one after it is
  // known.
  GradientBlock waiting, converted;
  Left dy;
  const auto run_waiting = [&](const GradientBlock& next) {
    if (waiting.of == nullptr) return;
    const bool is_ready = converted.of != nullptr && converted.dy().data == waiting.dy().data &&
                          converted.rows == waiting.rows && converted.outputs == waiting.outputs;
    if (!is_ready && waiting.inputs.size() > 0) dy = convert_outputs(task, converted = waiting);
    add_gradient(task, waiting, dy, next);
  };
  for_blocks({0, rows}, format_ == Format::paired ? 2 * depth : depth, 4, [&](Range some_rows) {
    for (Index slice = 0; slice < slices; ++slice) {
      for (const GradientBlock& all : mine) {
        const Range outputs = share(all.outputs.size(), slices, slice, kLine);
        if (outputs.size() == 0 || some_rows.end <= all.of->first_row) continue;
        GradientBlock next = all;
        next.rows = {std::max(some_rows.begin, all.of->first_row), some_rows.end};
        next.outputs = {all.outputs.begin + outputs.begin, all.outputs.begin + outputs.end};
        next.is_x_packed = all.packed_x != nullptr && outputs.begin > 0;
        run_waiting(next);
        waiting = next;
      }
    }
  });
  run_waiting(waiting);
}

void Gemm::add_gradients(std::span<const WeightGradient> gradients, Index rows, int task) const {
  for (const WeightGradient& each : gradients) {
    if (!each.overwrites || each.first_row < rows) continue;
    each.dweight.for_runs({0, each.outputs},
                          [&](Range run, Matrix to) { zero_rows(to, run.size(), each.inputs); });
  }
  if (task != kWholeTeam) return add_gradients(task, gradients, rows, 1, 0);
  Index weights = 0;
  for (const WeightGradient& each : gradients) weights += each.outputs * width_of(each);
  const int tasks = team_.tasks_for(rows * weights, kLeastProductWork);
  team_.run(tasks, [&](int k) { add_gradients(k, gradients, rows, tasks, k); });
}

}  // namespace cairnn::cpu
