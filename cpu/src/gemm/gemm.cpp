#include "gemm/gemm.h"

#include <limits>

namespace cairnn::cpu {
namespace {

// Block sizes. A left block and two panels fit in half of a 1 MiB L2 cache.
constexpr Index kBlockRows = 192;
constexpr Index kBlockDepth = 512;
/// Of a panel that is packed for a single product.
constexpr Index kUnpackedDepth = 256;
static_assert(std::max(kBlockRows, kUnpackedDepth) * kWidestPanel <= Gemm::kPanelFloats);

/// Rows this far apart, or a multiple of it, share too few cache sets to be read down a column.
constexpr Index kCrowdedStride = 512;
/// The columns of a right side that repay spreading such rows out first.
constexpr Index kRepaysCopy = 256;

/// Weights in place are read in long runs, a few rows at a time, which the processor fetches ahead.
constexpr Index kInPlaceColumns = 256;
constexpr Index kInPlaceDepth = 32;
static_assert(kBlockRows * padded_stride(kPanelVectors * kInPlaceColumns) <= Gemm::kLeftFloats);

/// Into `count` panels, or as many as there are vectors.
Panels cut_into(Index count, Index columns, Index lanes) {
  const Index vectors = divide_up(columns, lanes);
  count = std::min(count, vectors);
  return {columns, count, lanes,
          divide_up(vectors << Panels::kFractionBits, std::max<Index>(count, 1))};
}

Format format_for(const Simd& simd, Precision precision) {
  if (precision != Precision::bf16) return Format::fp32;
  return simd.multiply_pairs != nullptr ? Format::paired : Format::rounded;
}

}  // namespace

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

Gemm::Gemm(const Simd& simd, Team& team, Precision precision, Allocator& allocator)
    : simd_(simd),
      team_(team),
      precision_(precision),
      format_(format_for(simd, precision)),
      multiply_(format_ == Format::paired ? simd.multiply_pairs : simd.multiply),
      scratch_(team.size(), kPanelFloats + kLeftFloats + kRightFloats, allocator) {}

Panels Gemm::cut(Index columns, Index vectors) const {
  return cut_into(divide_up(columns, vectors * simd_.lanes), columns, simd_.lanes);
}

Packed Gemm::layout(Index depth, const Panels& panels, Index gates) const {
  const Index widest = divide_up(panels.columns, std::max<Index>(panels.count, 1));
  const Index stride = gates * round_up(widest, simd_.lanes);
  return {nullptr, depth, panels, gates, packed_depth(format_, depth) * stride};
}

Packed Gemm::in_place(Storage storage, Index depth, Index columns, Index parts, Index gates) const {
  const Index count = round_up(divide_up(columns, kInPlaceColumns), parts);
  return {nullptr, depth, cut_into(count, columns, simd_.lanes), gates, 0, storage};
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

Left Gemm::convert(Matrix x, Index rows, Index depth, float* room) const {
  if (format_ == Format::fp32) return {x.data, x.stride};
  const Matrix converted{room, padded_stride(packed_depth(format_, depth))};
  simd_.pack_columns(format_, x, rows, depth, converted);
  return {converted.data, converted.stride};
}

Left Gemm::convert_transposed(Matrix x, Index rows, Index depth, Index columns, float* room) const {
  const bool is_crowded = x.stride % kCrowdedStride == 0 && columns >= kRepaysCopy;
  if (format_ == Format::fp32 && !is_crowded) return {x.data, 1, x.stride};
  const Matrix converted{room, padded_stride(rows)};
  simd_.pack_rows(format_, x, depth, rows, converted);
  return {converted.data, 1, converted.stride};
}

Matrix Gemm::panel_result(int task, const Packed& right) const {
  if (right.storage == Storage::packed) return {scratch_.from(task).data, panel_width()};
  // In fp32, no left side is converted.
  const Index widest = divide_up(right.panels.columns, right.panels.count);
  return {left_room(task), padded_stride(right.gates * round_up(widest, simd_.lanes))};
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
      product.ahead = {{weights.data}, depth.size() * weights.stride};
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
          .left = convert(linear.x.from(rows.begin, depth.begin), rows.size(), depth.size(),
                          left_room(task)),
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
        product.ahead = {{next.data}, product.depth * next.stride};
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
  for_blocks({0, problem.depth}, kUnpackedDepth, 4, [&](Range depth) {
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

}  // namespace cairnn::cpu
