#include "strided/strided.h"

#include <cmath>
#include <limits>

#include "cairnn/core/ctc_lattice.h"
#include "strided/loop.h"

namespace cairnn::cpu {
namespace {

constexpr Index kLongestRun = 1024;

/// A run as the vector routines want it. One that is not contiguous is copied.
class DenseRun {
 public:
  explicit DenseRun(Index stride) : stride_(stride) {}

  float* place_of(float* first, Index count) { return stride_ == 1 || count == 1 ? first : room_; }
  float* read(float* first, Index count) {
    float* place = place_of(first, count);
    if (place == first) return first;
    if (stride_ == 0) {
      std::fill_n(room_, count, *first);
    } else {
      for (Index i = 0; i < count; ++i) room_[i] = first[i * stride_];
    }
    return room_;
  }
  void write_back(float* first, Index count) {
    if (place_of(first, count) == first) return;
    for (Index i = 0; i < count; ++i) first[i * stride_] = room_[i];
  }

 private:
  Index stride_;
  float room_[kLongestRun];
};

class CpuStrided final : public StridedKernels {
 public:
  explicit CpuStrided(const Gemm& gemm) : gemm_(gemm) {}

  void map(Map op, float k, const View& a, const View& b, const View& y) override {
    const View& first = a.data != nullptr ? a : y;
    const bool is_unary = b.data == nullptr;
    const Loop<3> whole(y, {first, is_unary ? first : b, y});
    share_out(whole, 2, y.elements(), [&](const Loop<3>& loop) {
      DenseRun left(loop.stride(kInner, 0)), right(loop.stride(kInner, 1));
      DenseRun result(loop.stride(kInner, 2));
      loop.for_runs(kLongestRun, [&](const auto& at, Index count) {
        const float* values = left.read(at[0], count);
        simd_.map(op, k, values, is_unary ? values : right.read(at[1], count), count,
                  result.place_of(at[2], count));
        result.write_back(at[2], count);
      });
    });
  }

  void reduce(Reduction op, const View& x, const View& y) override {
    map(Map::fill, op == Reduction::sum ? 0 : -std::numeric_limits<float>::infinity(), {}, {}, y);
    View spread = y;
    for (int axis = 0; axis < View::kAxes; ++axis) {
      if (y.sizes[axis] == 1) spread.strides[axis] = 0;
    }
    share_out(Loop<2>(x, {x, spread}), 1, x.elements(), [&](const Loop<2>& loop) {
      DenseRun from(loop.stride(kInner, 0)), to(loop.stride(kInner, 1));
      loop.for_runs(kLongestRun, [&](const auto& at, Index count) {
        const float* values = from.read(at[0], count);
        if (loop.stride(kInner, 1) == 0) {
          *at[1] = simd_.reduce_run(op, values, count, *at[1]);
        } else {
          simd_.reduce_into(op, values, count, to.read(at[1], count));
          to.write_back(at[1], count);
        }
      });
    });
  }

  void fill_padding(const Padding& padding, float value, const View& x) override {
    const auto fill_from = [&](View part, int axis, Index first) {
      if (first >= part.sizes[axis]) return;
      part.data += first * part.strides[axis];
      part.sizes[axis] -= first;
      Loop<1> loop(part, {part});
      loop.for_runs(kLongestRun, [&](const auto& at, Index count) {
        if (loop.stride(kInner, 0) == 1) return static_cast<void>(std::fill_n(at[0], count, value));
        for (Index i = 0; i < count; ++i) at[0][i * loop.stride(kInner, 0)] = value;
      });
    };
    const int stream_axis = padding.stream_axis;
    for (Index stream = 0; stream < (stream_axis < 0 ? 1 : x.sizes[stream_axis]); ++stream) {
      View one = x;
      if (stream_axis >= 0) {
        one.data += stream * x.strides[stream_axis];
        one.sizes[stream_axis] = 1;
      }
      if (padding.streams != nullptr && stream >= *padding.streams) {
        fill_from(one, 0, 0);
        continue;
      }
      for (int axis = 0; axis < View::kAxes; ++axis) {
        if (padding.lengths[axis] != nullptr) fill_from(one, axis, padding.lengths[axis][stream]);
      }
    }
  }

  void multiply_batches(const View& a, const View& b, const View& y) override {
    constexpr Index kRows = 96;
    const Index blocks = divide_up(y.sizes[2], kRows);
    const Index count = y.sizes[0] * y.sizes[1] * blocks;
    const int tasks = team_.tasks_for(y.elements() * a.sizes[3], 4 * kLeastElements);
    team_.run(tasks, [&](int task) {
      const Range mine = share(count, tasks, task);
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Index matrix = i / blocks, row = i % blocks * kRows;
        const auto start = [&](const View& view) {
          return view.data + matrix / y.sizes[1] * view.strides[0] +
                 matrix % y.sizes[1] * view.strides[1];
        };
        const bool by_columns = b.sizes[3] > 1 && b.strides[3] != 1;
        // Each side has an axis of stride 1, though one of size 1 does not show it.
        const Left left = a.sizes[3] > 1 && a.strides[3] != 1 ? Left{start(a), 1, a.strides[3]}
                                                              : Left{start(a), a.strides[2], 1};
        gemm_.multiply_unpacked(task, {.left = left.from(row, 0),
                                       .right = {start(b), b.strides[by_columns ? 3 : 2]},
                                       .right_is_transposed = by_columns,
                                       .y = Matrix{start(y), y.strides[2]}.from(row),
                                       .rows = std::min(kRows, y.sizes[2] - row),
                                       .depth = a.sizes[3],
                                       .columns = y.sizes[3]});
      }
    });
  }

  void cut_lengths(const Tensor& a, const Tensor& b, std::int32_t skipped, std::int32_t most,
                   const Tensor& y) override {
    for (Index i = 0; i < y.elements(); ++i) {
      const std::int32_t least = std::min(a.as<std::int32_t>()[i], b.as<std::int32_t>()[i]);
      y.as<std::int32_t>()[i] = std::clamp(least - skipped, 0, most);
    }
  }

  void last_step(const Tensor& lengths, const Tensor& x, const Tensor& y) override {
    for_last_steps(lengths, x, y, [](const float* step, Index width, float* row) {
      step != nullptr ? std::copy_n(step, width, row) : std::fill_n(row, width, 0.0F);
    });
  }

  void last_step_backward(const Tensor& lengths, const Tensor& dy, const Tensor& dx) override {
    for_last_steps(lengths, dx, dy, [&](float* step, Index width, const float* row) {
      if (step != nullptr) simd_.binary(Binary::add, step, row, width, step);
    });
  }

  void argmax(const Tensor& x, const Tensor& y) override {
    for_rows(x, [&](Index row, const float* values) {
      y.as<std::int32_t>()[row] =
          static_cast<std::int32_t>(std::max_element(values, values + x.columns()) - values);
    });
  }

  void normalize(const Tensor& x, float epsilon, const Tensor& y, const Tensor& scales) override {
    for_rows(x, [&](Index row, const float* values) {
      scales.as()[row] = simd_.normalize(values, x.columns(), epsilon, matrix_of(y).row(row));
    });
  }

  void normalize_backward(const Tensor& y, const Tensor& scales, const Tensor& dy) override {
    for_rows(y, [&](Index row, const float* values) {
      simd_.normalize_backward(values, scales.as()[row], y.columns(), matrix_of(dy).row(row));
    });
  }

  void ctc(const CtcProblem& problem) override {
    const CtcBatch batch(problem);
    team_.for_shares(batch.streams, 1, 1, [&](Range streams) {
      for (Index stream = streams.begin; stream < streams.end; ++stream) {
        CtcLattice(batch, stream).solve([](Index count, const auto& work) {
          for (Index i = 0; i < count; ++i) work(i);
        });
      }
    });
  }

 private:
  static constexpr int kInner = View::kAxes - 1;

  /// Cuts the outermost axis along which view `written` moves, so no two tasks write one place.
  template <std::size_t kViews, class Work>
  void share_out(const Loop<kViews>& loop, std::size_t written, Index elements, const Work& work) {
    if (elements == 0) return;
    for (int axis = 0; axis <= kInner; ++axis) {
      if (loop.size(axis) == 1 || loop.stride(axis, written) == 0) continue;
      const Index least = kLeastElements / (elements / loop.size(axis));
      return team_.for_shares(loop.size(axis), least, axis == kInner ? kLine : 1,
                              [&](Range part) { work(loop.part(axis, part)); });
    }
    team_.run(1, [&](int /*task*/) { work(loop); });
  }

  template <class Visit>
  void for_rows(const Tensor& x, const Visit& visit) {
    team_.for_shares(x.rows(), kLeastElements / x.columns(), 1, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) visit(row, matrix_of(x).row(row));
    });
  }

  template <class Visit>
  static void for_last_steps(const Tensor& lengths, const Tensor& sequences, const Tensor& rows,
                             const Visit& visit) {
    const Index streams = lengths.elements(), width = rows.elements() / streams;
    for (Index stream = 0; stream < streams; ++stream) {
      const Index last = lengths.as<std::int32_t>()[stream] - 1;
      visit(last < 0 ? nullptr : sequences.as() + (last * streams + stream) * width, width,
            rows.as() + stream * width);
    }
  }

  const Gemm& gemm_;
  const Simd& simd_ = gemm_.simd();
  Team& team_ = gemm_.team();
};

}  // namespace

std::unique_ptr<StridedKernels> make_strided_kernels(const Gemm& gemm) {
  return std::make_unique<CpuStrided>(gemm);
}

}  // namespace cairnn::cpu
