#include "products.h"

#include <limits>

namespace cairnn::cpu {
namespace {

// Block sizes. A left block and two panels fit in half of a 1 MiB L2 cache.
constexpr Index kBlockRows = 192;
constexpr Index kBlockDepth = 512;
constexpr Index kGradientRows = 256;
constexpr Index kGradientOutputs = 384;

// A task's scratch space: two left sides, and a panel or its result.
constexpr Index kLeftFloats = 256 * 1024;
constexpr Index kPanelFloats = std::max(kBlockRows, kGradientRows) * kWidestPanel;

/// The multiply-adds that repay handing work to another thread.
constexpr Index kLeastProductWork = 200'000;

/// Tasks laid out over a result's rows and panels.
struct Grid {
  int row_parts = 1;
  int panel_parts = 1;
};

/// The grid whose slowest task is fastest, counting its arithmetic and the inputs that it fetches.
Grid choose_grid(int tasks, Index rows, Index columns, Index panel_width) {
  constexpr Index kFetchCost = 24;  // in multiply-adds
  const Index panels = std::max<Index>(1, divide_up(columns, panel_width));
  Grid best;
  Index least = std::numeric_limits<Index>::max();
  for (int parts = 1; parts <= std::min<Index>(tasks, panels); ++parts) {
    const Index height = divide_up(rows, tasks / parts);
    const Index width = std::min(columns, divide_up(panels, parts) * panel_width);
    const Index cost = height * width + kFetchCost * (height + width);
    if (cost < least) {
      least = cost;
      best = {tasks / parts, parts};
    }
  }
  return best;
}

Format format_for(const Simd& simd, Precision precision) {
  if (precision != Precision::bf16) return Format::fp32;
  return simd.multiply_pairs != nullptr ? Format::paired : Format::rounded;
}

}  // namespace

Products::Products(const Simd& simd, Team& team, Precision precision)
    : simd_(simd),
      team_(team),
      format_(format_for(simd, precision)),
      multiply_(format_ == Format::paired ? simd.multiply_pairs : simd.multiply),
      scratch_(team.size(), kPanelFloats + (format_ == Format::fp32 ? 0 : 2 * kLeftFloats)) {}

Packed Products::layout(Index depth, Index panels, Index width) const {
  return {nullptr, depth, width, panels, packed_depth(format_, depth) * width};
}

void Products::pack(Matrix from, Index columns, const Packed& to, Range panels) const {
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Index first = panel * to.width;
    simd_.pack_rows(format_, from.from(0, first), to.depth, std::min(to.width, columns - first),
                    to.panel(panel));
  }
}

void Products::pack_transposed(Matrix from, Index columns, const Packed& to, Range panels) const {
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Index first = panel * to.width;
    simd_.pack_transposed(format_, from.from(first), std::min(to.width, columns - first), to.depth,
                          to.panel(panel));
  }
}

Index Products::most_rows(Index depth) {
  return std::min(kBlockRows, kLeftFloats / padded_stride(depth));
}

Left Products::convert(int task, int slot, Matrix x, Index rows, Index depth) const {
  if (format_ == Format::fp32) return {x.data, x.stride};
  const Matrix converted{scratch_.from(task, kPanelFloats + slot * kLeftFloats).data,
                         padded_stride(packed_depth(format_, depth))};
  simd_.pack_columns(format_, x, rows, depth, converted);
  return {converted.data, converted.stride};
}

Matrix Products::panel_result(int task) const { return {scratch_.from(task).data, panel_width()}; }

void Products::multiply_panel(PanelProduct product, const Packed& right, Index panel) const {
  const Left left = product.left;
  const bool fetch_weights = !product.ahead.from;
  for_blocks({0, packed_depth(format_, right.depth)}, kBlockDepth, 1, [&](Range depth) {
    product.left = left.from(0, depth.begin);
    product.panel = right.panel(panel).from(depth.begin);
    product.depth = depth.size();
    if (fetch_weights) {
      product.ahead = {product.panel.from(depth.size()), 1, depth.size() * right.width};
    }
    multiply_(product);
    product.start = product.result;
  });
}

void Products::multiply(int task, const Linear& linear, Range panels) const {
  const Packed& right = linear.right;
  for_blocks({0, linear.rows}, kBlockRows, 6, [&](Range rows) {
    for_blocks({0, right.depth}, kBlockDepth, 2, [&](Range depth) {
      PanelProduct product{
          .left =
              convert(task, 0, linear.x.from(rows.begin, depth.begin), rows.size(), depth.size()),
          .rows = rows.size(),
          .depth = packed_depth(format_, depth.size()),
      };
      const Index skipped = packed_depth(format_, depth.begin);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index first = panel * right.width;
        product.panel = right.panel(panel).from(skipped);
        product.result = linear.y.from(rows.begin, first);
        product.start = depth.begin > 0 ? product.result : Matrix{linear.bias, 0}.from(0, first);
        product.columns = std::min(right.width, linear.columns - first);
        const Matrix next = panel + 1 < panels.end
                                ? right.panel(panel + 1).from(skipped)
                                : right.panel(panels.begin)
                                      .from(depth.end < right.depth ? skipped + product.depth : 0);
        product.ahead = {next, 1, product.depth * right.width};
        multiply_(product);
      }
    });
  });
}

void Products::multiply(const Linear& linear) const {
  // With few rows, the time goes into reading the weights.
  const Index work = std::max<Index>(linear.rows, 4) * linear.columns * linear.right.depth;
  const Grid grid = choose_grid(team_.tasks_for(work, kLeastProductWork), linear.rows,
                                linear.columns, linear.right.width);
  team_.run(grid.row_parts * grid.panel_parts, [&](int task) {
    const Range rows = share(linear.rows, grid.row_parts, task / grid.panel_parts);
    Linear part = linear;
    part.x = linear.x.from(rows.begin);
    part.y = linear.y.from(rows.begin);
    part.rows = rows.size();
    multiply(task, part, share(linear.right.panels, grid.panel_parts, task % grid.panel_parts));
  });
}

void Products::add_gradient(int task, const WeightGradient& gradient, Range rows, Range outputs,
                            Range panels) const {
  const Matrix dy = gradient.dy.from(rows.begin, outputs.begin);
  PanelProduct product{
      .left = {dy.data, 1, dy.stride},
      .panel = panel_result(task),
      .rows = outputs.size(),
      .depth = packed_depth(format_, rows.size()),
  };
  if (format_ != Format::fp32 && panels.size() > 0) {
    const Matrix converted{scratch_.from(task, kPanelFloats).data, padded_stride(outputs.size())};
    simd_.pack_rows(format_, dy, rows.size(), outputs.size(), converted);
    product.left = {converted.data, 1, converted.stride};
  }
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Index first = panel * panel_width();
    product.columns = std::min(panel_width(), gradient.inputs - first);
    simd_.pack_rows(format_, gradient.x.from(rows.begin, first), rows.size(), product.columns,
                    product.panel);
    product.start = product.result = gradient.dweight.from(outputs.begin, first);
    product.ahead = panel == panels.begin
                        ? Prefetch{dy.from(0, 2 * kLine), rows.size(), outputs.size()}
                        : Prefetch{gradient.x.from(rows.begin, first + panel_width()), rows.size(),
                                   panel_width()};
    multiply_(product);
  }
  if (gradient.dbias != nullptr && panels.begin == 0) {
    simd_.add_rows(dy, rows.size(), outputs.size(), gradient.dbias + outputs.begin);
  }
}

void Products::add_gradients(std::span<const WeightGradient> gradients, Index rows) const {
  Index work = 0;
  for (const WeightGradient& gradient : gradients) {
    work += rows * gradient.outputs * gradient.inputs;
  }
  const int tasks = team_.tasks_for(work, kLeastProductWork);
  team_.run(tasks, [&](int task) {
    // The rows are outermost, so that gradients which share dy find it in the cache.
    for_blocks({0, rows}, kGradientRows, 2, [&](Range block) {
      for (const WeightGradient& gradient : gradients) {
        const Index inputs = gradient.dweight ? gradient.inputs : 0;
        const Grid grid = choose_grid(tasks, gradient.outputs, inputs, panel_width());
        if (task >= grid.row_parts * grid.panel_parts) continue;
        const Range panels =
            share(divide_up(inputs, panel_width()), grid.panel_parts, task % grid.panel_parts);
        for_blocks(share(gradient.outputs, grid.row_parts, task / grid.panel_parts, kLine),
                   kGradientOutputs, kLine,
                   [&](Range outputs) { add_gradient(task, gradient, block, outputs, panels); });
      }
    });
  });
}

}  // namespace cairnn::cpu
