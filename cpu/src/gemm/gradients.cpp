// Weight gradients, in blocks of some rows by a slice of the outputs. The gradients are innermost,
// so that they share a block's dy, and a block fetches what the next one reads.
//
// Invariant: each element of a gradient belongs to one task, which adds the rows in order.

#include "gemm/gradients.h"

#include <array>

namespace cairnn::cpu {
namespace {

/// A block's rows. A shallow panel stays in the L1 cache; a deep one passes over the gradients less
/// often, which matters if they overflow the L2 cache and vectors are wide.
constexpr Index kShallowRows = 160, kDeepRows = 576;
constexpr Index kSliceOutputs = 384;
static_assert(kDeepRows * kWidestPanel <= Gemm::kPanelFloats &&
              kDeepRows * padded_stride(kSliceOutputs) <= Gemm::kLeftFloats);

Index width_of(const WeightGradient& each) { return each.x && each.dweight ? each.inputs : 0; }

/// The part of a weight gradient that a task makes at once.
struct GradientBlock {
  const WeightGradient* of = nullptr;
  Range rows, outputs, inputs;
  /// If given, where x is packed for all the blocks of these rows; and whether one has done so.
  float* packed_x = nullptr;
  bool is_x_packed = false;

  Matrix dy() const { return of->dy.from(rows.begin, outputs.begin); }
  Matrix x() const { return of->x.from(rows.begin, inputs.begin); }
};

/// One task's part of some gradients.
class GradientSweep {
 public:
  GradientSweep(const Gemm& gemm, int task) : gemm_(gemm), task_(task) {}

  /// Takes part `part` of `parts` of each gradient.
  void divide(std::span<const WeightGradient> gradients, int parts, int part) {
    Index weights = 0;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const WeightGradient& each = gradients[i];
      const Grid grid = choose_grid(parts, each.outputs, kLine, width_of(each), 2 * kLine);
      if (part >= grid.tasks()) continue;
      GradientBlock& all = mine_[i];
      all = {.of = &each,
             .outputs = grid.rows(part, each.outputs, kLine),
             .inputs = grid.columns(part, width_of(each), 2 * kLine)};
      slices_ = std::max(slices_, divide_up(all.outputs.size(), kSliceOutputs));
      weights += all.outputs.size() * all.inputs.size();
    }
    const Index shallow = kShallowRows * (gemm_.format() == Format::paired ? 2 : 1);
    depth_ = weights > kCachedWeights && simd_.lanes >= kLine ? kDeepRows : shallow;
    share_packing();
  }

  /// A block runs once the one after it is known.
  void run(Index rows) {
    GradientBlock waiting;
    for_blocks({0, rows}, depth_, 4, [&](Range some_rows) {
      for (Index slice = 0; slice < slices_; ++slice) {
        for (const GradientBlock& all : mine_) {
          const Range outputs = share(all.outputs.size(), slices_, slice, kLine);
          if (outputs.size() == 0 || some_rows.end <= all.of->first_row) continue;
          GradientBlock next = all;
          next.rows = {std::max(some_rows.begin, all.of->first_row), some_rows.end};
          next.outputs = {all.outputs.begin + outputs.begin, all.outputs.begin + outputs.end};
          next.is_x_packed = all.packed_x != nullptr && outputs.begin > 0;
          if (waiting.of != nullptr) add(waiting, next);
          waiting = next;
        }
      }
    });
    if (waiting.of != nullptr) add(waiting, waiting);
  }

 private:
  /// If several slices of the outputs meet an x, it is packed once, as far as there is room.
  void share_packing() {
    std::span<float> room = gemm_.right_room(task_);
    for (GradientBlock& all : mine_) {
      const Index floats =
          packed_depth(gemm_.format(), depth_) * round_up(all.inputs.size(), simd_.lanes);
      if (slices_ == 1 || floats > std::ssize(room)) continue;
      all.packed_x = room.data();
      room = room.subspan(floats);
    }
  }

  Left left_of(const GradientBlock& block) {
    const bool is_ready = converted_.of != nullptr && converted_.dy().data == block.dy().data &&
                          converted_.rows == block.rows && converted_.outputs == block.outputs;
    if (is_ready) return left_;
    converted_ = block;
    return left_ = gemm_.convert_transposed(block.dy(), block.outputs.size(), block.rows.size(),
                                            block.inputs.size(), gemm_.left_room(task_));
  }

  const float* panel_of(const GradientBlock& block, Range columns) const {
    const Index depth = packed_depth(gemm_.format(), block.rows.size());
    const Matrix packed{block.packed_x != nullptr ? block.packed_x + depth * columns.begin
                                                  : gemm_.panel_result(task_).data,
                        round_up(columns.size(), simd_.lanes)};
    if (!block.is_x_packed) {
      simd_.pack_rows(gemm_.format(), block.x().from(0, columns.begin), block.rows.size(),
                      columns.size(), packed);
    }
    return packed.data;
  }

  Prefetch x_to_fetch(const GradientBlock& block, Index column) const {
    const Index columns = std::min(gemm_.panel_width(), block.inputs.size() - column);
    if (!block.is_x_packed) {
      return Prefetch::of(block.x().from(0, column), block.rows.size(), columns);
    }
    const Index depth = packed_depth(gemm_.format(), block.rows.size());
    return {{block.packed_x + depth * column}, depth * columns};
  }

  void add_product(const GradientBlock& block, const GradientBlock& next) {
    const WeightGradient& gradient = *block.of;
    const Left dy = left_of(block);
    const Panels panels = gemm_.cut(block.inputs.size());
    const bool is_first = gradient.overwrites && block.rows.begin == gradient.first_row;
    FetchQueue coming;
    if (next.dy().data != block.dy().data) {
      coming[0] = Prefetch::of(next.dy(), next.rows.size(), next.outputs.size());
    }
    PanelProduct product{.depth = packed_depth(gemm_.format(), block.rows.size()),
                         .further = &coming};
    for (Index panel = 0; panel < panels.count; ++panel) {
      const Range columns = panels[panel];
      product.panel = panel_of(block, columns);
      product.columns = columns.size();
      product.ahead =
          panel + 1 < panels.count ? x_to_fetch(block, columns.end) : x_to_fetch(next, 0);
      gradient.dweight.for_runs(block.outputs, [&](Range run, Matrix to) {
        product.left = dy.from(run.begin - block.outputs.begin, 0);
        product.rows = run.size();
        product.result = to.from(0, block.inputs.begin + columns.begin);
        product.start = is_first ? Matrix{} : product.result;
        gemm_.multiply(product);
        product.ahead = {};
      });
    }
  }

  void add(const GradientBlock& block, const GradientBlock& next) {
    const WeightGradient& gradient = *block.of;
    const Index rows = block.rows.size(), outputs = block.outputs.size();
    if (block.inputs.size() > 0) add_product(block, next);
    if (gradient.ids != nullptr) {
      simd_.scatter_rows(block.dy(), rows, outputs, gradient.ids + block.rows.begin,
                         gradient.dweight.at(0).from(0, block.outputs.begin));
    }
    if (gradient.dbias != nullptr && block.inputs.begin == 0) {
      simd_.add_rows(block.dy(), rows, outputs, gradient.dbias + block.outputs.begin);
    }
  }

  const Gemm& gemm_;
  const Simd& simd_ = gemm_.simd();
  int task_;
  std::array<GradientBlock, kMostGradients> mine_;  ///< with all its outputs, and no rows
  Index slices_ = 0;
  Index depth_ = 0;          ///< the most rows of a block
  GradientBlock converted_;  ///< whose dy `left_` is
  Left left_;
};

}  // namespace

void add_gradients(const Gemm& gemm, std::span<const WeightGradient> gradients, Index rows,
                   int task) {
  Index weights = 0;
  for (const WeightGradient& each : gradients) {
    weights += each.outputs * width_of(each);
    if (!each.overwrites || each.first_row < rows) continue;
    each.dweight.for_runs({0, each.outputs},
                          [&](Range run, Matrix to) { zero_rows(to, run.size(), each.inputs); });
  }
  const auto add_part = [&](int k, int parts, int part) {
    GradientSweep sweep(gemm, k);
    sweep.divide(gradients, parts, part);
    sweep.run(rows);
  };
  if (task != Gemm::kWholeTeam) return add_part(task, 1, 0);
  const int tasks = gemm.team().tasks_for(rows * weights, kLeastProductWork);
  gemm.team().run(tasks, [&](int k) { add_part(k, tasks, k); });
}

}  // namespace cairnn::cpu
