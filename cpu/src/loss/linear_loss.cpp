// An output layer with its softmax loss. The rows that count are taken a block at a time, and a
// block goes through the classes twice, a tile at a time:
//
//   score          logits^T = W x^T; their exponentials are kept, and summed for each row
//   differentiate  g^T = (exponentials / sum - one-hot)^T;  dW += g^T x;  dx += g W
//
// A tile is [classes, rows]. The weights are then the left side of the first product, which needs
// no packing, and all other work on a tile is done while the cache still holds it.
//
// Tasks share out the classes first, so that each owns its part of dW and the weights are read once
// for a block. Where there are too few classes, groups of tasks share out the rows too, and each
// further group has a dW of its own, which is then small.
//
// Invariant: a task reads what another wrote only in a later stage, and adds such parts in the
// order of the tasks, so the bits depend on the team's size alone.

#include "loss/linear_loss.h"

#include <limits>
#include <utility>

#include "loss/counted_rows.h"

namespace cairnn::cpu {
namespace {

/// A tile and its weights stay in the L2 cache. The grain suits the micro-kernel's rows and rounds.
constexpr Index kTileClasses = 96;
constexpr Index kTileGrain = 12;

/// The classes that repay a task's own copy of a block's inputs.
constexpr Index kLeastClasses = 256;
/// The multiply-adds of the first product that repay handing work to another thread.
constexpr Index kLeastLossWork = 100'000;

/// What product `k` of `count` fetches of two runs. An even pace matters: a burst of fetches from
/// memory holds up the product's own loads.
Prefetch piece_of_both(const Prefetch& first, const Prefetch& second, Index count, Index k) {
  const Index half = divide_up(count, 2);
  return k < half ? first.piece(half, k) : second.piece(count - half, k - half);
}

/// Rows by classes.
Grid loss_grid(int tasks, Index classes) {
  const auto groups =
      static_cast<int>(divide_up(tasks, std::max<Index>(classes / kLeastClasses, 1)));
  return {groups, tasks / groups};
}

}  // namespace

struct alignas(128) LinearLossKernel::Task {
  RowBlock block;
  /// Over the task's own classes. `chosen` is the target's logit, or 0 if that is another task's.
  ForRows<float> peaks, sums, chosen;
  double loss = 0;

  Matrix gathered;  ///< [rows, inputs]: x, if it has gaps
  Matrix dx;        ///< [rows, inputs]: the share of the task's classes
  Matrix tile;      ///< [classes, rows]: logits that no gradient will need
  float* packed_x = nullptr;
  float* packed_weights = nullptr;  ///< one panel
  float* converted = nullptr;       ///< a left side in bf16
};

class LinearLossKernel::Call {
 public:
  Call(LinearLossKernel& kernel, const LinearLoss& problem)
      : gemm_(kernel.gemm_),
        simd_(gemm_.simd()),
        team_(gemm_.team()),
        tasks_(kernel.tasks_),
        problem_(problem),
        weight_(matrix_of(problem.weight)),
        classes_(problem.weight.shape[0]),
        inputs_(problem.weight.shape[1]),
        most_rows_(std::clamp(problem.most_logits / classes_ / kLine * kLine, kLine, kLossRows)),
        counted_(count_rows(problem)) {
    grid_ =
        loss_grid(team_.tasks_for(counted_.rows * classes_ * inputs_, kLeastLossWork), classes_);
    tiles_ = round_up(divide_up(classes_, kTileClasses), grid_.column_parts);
    const Index group_rows = std::max<Index>(divide_up(counted_.rows, grid_.row_parts), 1);
    block_rows_ = round_up(divide_up(group_rows, divide_up(group_rows, most_rows_)), kLine);
    blocks_ = divide_up(group_rows, block_rows_);
    stride_ = padded_stride(block_rows_);
    if (const Index needed = lay_out(nullptr); kernel.memory_.size() < needed) {
      kernel.memory_ = {};
      kernel.memory_ = Buffer(1, needed);
    }
    lay_out(kernel.memory_.data());
  }

  void run() {
    const auto stages = std::array{&Call::score, &Call::differentiate, &Call::collect_dx};
    const auto for_stages = [&](const auto& visit) {
      for (Index block = 0; block < blocks_; ++block) {
        for (const auto stage : std::span(stages).first(problem_.dx ? 3 : 2)) visit(stage, block);
      }
    };
    // Tasks that have all classes never need each other.
    if (grid_.column_parts == 1) {
      team_.run(grid_.tasks(), [&](int task) {
        for_stages([&](auto stage, Index block) { (this->*stage)(task, block); });
      });
    } else {
      for_stages([&](auto stage, Index block) {
        team_.run(grid_.tasks(), [&](int task) { (this->*stage)(task, block); });
      });
    }
    add_other_groups(problem_.dweight, 0);
    add_other_groups(problem_.dbias, classes_ * inputs_);
    double loss = 0;
    for (int task = 0; task < grid_.tasks(); ++task) loss += tasks_[task].loss;
    problem_.totals.as()[0] = static_cast<float>(loss);
    problem_.totals.as()[1] = static_cast<float>(counted_.weight);
  }

 private:
  /// Shares out `memory`, and returns the floats that it takes. There is room for the whole team
  /// and the largest block, so that a batch with more rows allocates nothing.
  Index lay_out(float* memory) {
    Index used = 0;
    const auto take = [&](Index rows, Index stride) {
      const Index first = std::exchange(used, used + round_up(rows * stride, kLine));
      return Matrix{memory, stride}.from(0, first);
    };
    const Index wide = padded_stride(inputs_), tall = padded_stride(most_rows_);
    for (Task& task : tasks_) {
      task.tile = {take(kTileClasses, tall).data, stride_};
      task.packed_x =
          take(round_up(most_rows_, kWidestPanel), round_up(inputs_, kWidestPanel)).data;
      task.packed_weights = take(kTileClasses, kWidestPanel).data;
      task.dx = take(most_rows_, wide);
      task.converted = take(kTileClasses, std::max(wide, tall)).data;
      task.gathered = take(most_rows_, wide);
    }
    if (!problem_.has_gradients()) return used;
    const Index groups = loss_grid(team_.size(), classes_).row_parts;
    kept_ = take(groups, (classes_ + divide_up(classes_, kTileClasses) + team_.size()) * tall);
    other_groups_ = take(groups - 1, round_up(classes_ * (inputs_ + 1), kLine));
    return used;
  }

  int group_of(int task) const { return task / grid_.column_parts; }
  bool leads_group(int task) const { return task % grid_.column_parts == 0; }
  std::span<const Task> group_with(int task) const {
    return std::span(tasks_).subspan(task - task % grid_.column_parts, grid_.column_parts);
  }
  Range classes_of(Index tile) const { return share(classes_, tiles_, tile, kTileGrain); }
  /// A tile's exponentials, and then a row of the peaks that were taken off their logits.
  Matrix kept(int task, Index tile) const {
    return Matrix{kept_.row(group_of(task)), stride_}.from(classes_of(tile).begin + tile);
  }
  /// Where the task adds to a gradient, which other groups keep at `offset`. Null if it is absent.
  float* own_sums(int task, const Tensor& gradient, Index offset) const {
    if (!gradient || group_of(task) == 0) return gradient.as();
    return other_groups_.row(group_of(task) - 1) + offset;
  }
  Matrix own_dweight(int task) const { return {own_sums(task, problem_.dweight, 0), inputs_}; }
  float* own_dbias(int task) const { return own_sums(task, problem_.dbias, classes_ * inputs_); }
  /// The first task of a group writes in place if it can.
  Matrix own_dx(int task) const {
    const Task& own = tasks_[task];
    return leads_group(task) && own.block.is_contiguous
               ? matrix_of(problem_.dx).from(own.block.rows[0])
               : own.dx;
  }

  void start(int task) {
    Task& own = tasks_[task];
    own.loss = 0;
    own.block.start(problem_, grid_.rows(task, counted_.rows));
    if (group_of(task) == 0) return;
    const Range tiles = grid_.columns(task, tiles_);
    const Range classes{classes_of(tiles.begin).begin, classes_of(tiles.end - 1).end};
    if (problem_.dweight) zero_rows(own_dweight(task).from(classes.begin), classes.size(), inputs_);
    if (problem_.dbias) std::fill_n(own_dbias(task) + classes.begin, classes.size(), 0.0F);
  }

  Packed right_side(float* memory, Index depth, Index columns) const {
    Packed right = gemm_.layout(depth, gemm_.cut(columns));
    right.data = memory;
    return right;
  }
  /// A tile's part of the weights or their gradient.
  Prefetch run_of(Matrix by_class, Index tile) const {
    const Range classes = classes_of(tile);
    return {by_class.from(classes.begin), classes.size() * inputs_};
  }
  Prefetch kept_run(int task, Index tile) const {
    return {kept(task, tile), (classes_of(tile).size() + 1) * stride_};
  }

  /// Keeps the logits of those targets that lie in this part of a tile.
  static void note_chosen(Task& own, Matrix logits, const float* bias, Range classes, Range rows) {
    for (Index i = rows.begin; i < std::min(rows.end, own.block.count); ++i) {
      // One comparison for both ends, since its outcome can be predicted.
      const Index target = own.block.targets[i] - classes.begin;
      if (static_cast<std::uint64_t>(target) < static_cast<std::uint64_t>(classes.size())) {
        own.chosen[i] = logits.row(target)[i] + (bias != nullptr ? bias[target] : 0);
      }
    }
  }

  void score(int task, Index block) {
    if (block == 0) start(task);
    Task& own = tasks_[task];
    own.block.advance(problem_, block_rows_, own.gathered);
    if (own.block.count == 0) return;
    std::fill_n(own.peaks.begin(), block_rows_, std::numeric_limits<float>::lowest());
    std::fill_n(own.sums.begin(), block_rows_, 0.0F);
    std::fill_n(own.chosen.begin(), block_rows_, 0.0F);
    const Packed x = right_side(own.packed_x, inputs_, own.block.count);
    gemm_.pack_transposed(own.block.x, x, {0, x.panels.count});

    const Range tiles = grid_.columns(task, tiles_);
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      const Range classes = classes_of(tile);
      const Matrix logits = problem_.has_gradients() ? kept(task, tile) : own.tile;
      const float* bias = problem_.bias ? problem_.bias.as() + classes.begin : nullptr;
      const Left left =
          gemm_.convert(weight_.from(classes.begin), classes.size(), inputs_, own.converted);
      const Prefetch ahead = run_of(weight_, std::min(tile + 1, tiles.end - 1));
      for (Index panel = 0; panel < x.panels.count; ++panel) {
        const Range rows = x.panels.padded(panel);
        const LogitTile part{logits.from(0, rows.begin), classes.size(), rows.size()};
        gemm_.multiply_panel({.left = left,
                              .result = part.values,
                              .rows = part.classes,
                              .columns = part.rows,
                              .ahead = ahead.piece(x.panels.count, panel)},
                             x, panel, Gemm::kNoPanel);
        note_chosen(own, logits, bias, classes, rows);
        simd_.exponentiate_tile(part, bias, &own.peaks[rows.begin], &own.sums[rows.begin]);
      }
      if (problem_.has_gradients())
        std::copy_n(own.peaks.begin(), block_rows_, logits.row(classes.size()));
    }
  }

  /// Each row's peak and sum over all classes.
  struct Normalizers {
    ForRows<float> peaks, sums;
  };

  void join_sums(int task, Normalizers& all) const {
    std::copy_n(tasks_[task].peaks.begin(), block_rows_, all.peaks.begin());
    std::fill_n(all.sums.begin(), block_rows_, 0.0F);
    for (const Task& each : group_with(task)) {
      simd_.reduce_into(Reduction::max, each.peaks.data(), block_rows_, all.peaks.data());
    }
    ForRows<float> part;
    for (const Task& each : group_with(task)) {
      rescale(each.sums.data(), each.peaks.data(), all, part.data());
      simd_.reduce_into(Reduction::sum, part.data(), block_rows_, all.sums.data());
    }
  }

  /// result = values exp(peaks - all.peaks).
  void rescale(const float* values, const float* peaks, const Normalizers& all,
               float* result) const {
    simd_.map(Map::exp_difference, 0, peaks, all.peaks.data(), block_rows_, result);
    simd_.binary(Binary::multiply, result, values, block_rows_, result);
  }

  void add_losses(int task, const Normalizers& all) {
    Task& own = tasks_[task];
    ForRows<float> logs;
    simd_.map(Map::log, 0, all.sums.data(), all.sums.data(), own.block.count, logs.data());
    const std::span<const Task> group = group_with(task);
    double loss = 0;
    for (Index i = 0; i < own.block.count; ++i) {
      float chosen = 0;
      for (const Task& each : group) chosen += each.chosen[i];
      loss += own.block.weights[i] * (logs[i] + (all.peaks[i] - chosen));
    }
    own.loss += loss;
  }

  void differentiate(int task, Index /*block*/) {
    Task& own = tasks_[task];
    if (own.block.count == 0) return;
    Normalizers all;
    join_sums(task, all);
    if (leads_group(task)) add_losses(task, all);
    if (!problem_.has_gradients()) return;

    const Index rows = round_up(own.block.count, simd_.lanes);
    ForRows<float> shares{}, factors;
    simd_.map(Map::divide, 0, own.block.weights.data(), all.sums.data(), rows, shares.data());
    const Packed x = right_side(own.packed_x, own.block.count, inputs_);
    if (problem_.dweight) gemm_.pack(own.block.x, x, {0, x.panels.count});
    float* const dbias = own_dbias(task);

    const Range tiles = grid_.columns(task, tiles_);
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      const Range classes = classes_of(tile);
      const Matrix slopes = kept(task, tile);
      rescale(shares.data(), slopes.row(classes.size()), all, factors.data());
      simd_.differentiate_tile({slopes, classes.size(), rows},
                               {.factors = factors.data(),
                                .targets = own.block.targets.data(),
                                .weights = own.block.weights.data(),
                                .first_class = classes.begin,
                                .dbias = dbias != nullptr ? dbias + classes.begin : nullptr});
      if (problem_.dweight) add_dweight(task, tile, slopes, x);
      if (problem_.dx) add_dx(task, tile, slopes, x.panels);
    }
  }

  /// Meanwhile it fetches the weights that add_dx needs.
  void add_dweight(int task, Index tile, Matrix slopes, const Packed& x) const {
    const Task& own = tasks_[task];
    const Range classes = classes_of(tile);
    const Left left = gemm_.convert(slopes, classes.size(), own.block.count, own.converted);
    for (Index panel = 0; panel < x.panels.count; ++panel) {
      const Matrix sums = own_dweight(task).from(classes.begin, x.panels[panel].begin);
      gemm_.multiply_panel({.left = left,
                            .start = sums,
                            .result = sums,
                            .rows = classes.size(),
                            .columns = x.panels[panel].size(),
                            .ahead = run_of(weight_, tile).piece(x.panels.count, panel)},
                           x, panel, Gemm::kNoPanel);
    }
  }

  /// Meanwhile it fetches the next tile, and its part of dweight.
  void add_dx(int task, Index tile, Matrix slopes, const Panels& panels) const {
    const Task& own = tasks_[task];
    const Range classes = classes_of(tile), tiles = grid_.columns(task, tiles_);
    const Left left =
        gemm_.convert_transposed(slopes, own.block.count, classes.size(), inputs_, own.converted);
    const Index next = std::min(tile + 1, tiles.end - 1);
    for (Index panel = 0; panel < panels.count; ++panel) {
      const Range columns = panels[panel];
      const Packed weights = right_side(own.packed_weights, classes.size(), columns.size());
      gemm_.pack(weight_.from(classes.begin, columns.begin), weights, {0, 1});
      const Matrix sums = own_dx(task).from(0, columns.begin);
      gemm_.multiply_panel(
          {.left = left,
           .start = tile > tiles.begin ? sums : Matrix{},
           .result = sums,
           .rows = own.block.count,
           .columns = columns.size(),
           .ahead = piece_of_both(kept_run(task, next), run_of(own_dweight(task), next),
                                  panels.count, panel)},
          weights, 0, Gemm::kNoPanel);
    }
  }

  void collect_dx(int task, Index /*block*/) {
    const Task& own = tasks_[task];
    const std::span<const Task> group = group_with(task);
    if (own.block.is_contiguous && group.size() == 1) return;
    const Range mine = grid_.columns(task, own.block.count);
    for (Index i = mine.begin; i < mine.end; ++i) {
      const Matrix dx = matrix_of(problem_.dx).from(own.block.rows[i]);
      if (!own.block.is_contiguous) copy_rows(group[0].dx.from(i), 1, inputs_, dx);
      for (const Task& each : group.subspan(1)) {
        simd_.add_rows(each.dx.from(i), 1, inputs_, dx.data);
      }
    }
  }

  void add_other_groups(const Tensor& gradient, Index offset) const {
    const Index others = grid_.row_parts - 1;
    if (!gradient || others == 0) return;
    team_.for_shares(gradient.elements(), kLeastElements / others, kLine, [&](Range part) {
      simd_.add_rows(other_groups_.from(0, offset + part.begin), others, part.size(),
                     gradient.as() + part.begin);
    });
  }

  const Gemm& gemm_;
  const Simd& simd_;
  Team& team_;
  std::vector<Task>& tasks_;
  const LinearLoss& problem_;
  Matrix weight_;
  Index classes_, inputs_;
  Index most_rows_;  ///< in a block
  RowCount counted_;

  Grid grid_;
  Index tiles_ = 0;
  Index blocks_ = 0;  ///< of each group
  Index block_rows_ = 0;
  Index stride_ = 0;     ///< in a tile
  Matrix kept_;          ///< a row for each group
  Matrix other_groups_;  ///< a row for each group but the first: its dweight, and then its dbias
};

LinearLossKernel::LinearLossKernel(const Gemm& gemm) : gemm_(gemm), tasks_(gemm.team().size()) {}

LinearLossKernel::~LinearLossKernel() = default;

void LinearLossKernel::run(const LinearLoss& problem) { Call(*this, problem).run(); }

}  // namespace cairnn::cpu
