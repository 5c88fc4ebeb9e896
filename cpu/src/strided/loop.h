#pragma once

#include <array>

#include "base/matrix.h"
#include "cairnn/core/strided_kernels.h"

namespace cairnn::cpu {

/// Walks several views over the same sizes, in runs along the innermost axis. Axes that lie end to
/// end in all of them are one axis, so dense tensors are a single run.
template <std::size_t kViews>
class Loop {
 public:
  static constexpr int kInner = View::kAxes - 1;
  using Pointers = std::array<float*, kViews>;

  Loop(const View& sized, const std::array<View, kViews>& views) {
    for (std::size_t k = 0; k < kViews; ++k) first_[k] = views[k].data;
    int to = kInner + 1;
    for (int axis = kInner; axis >= 0; --axis) {
      if (sized.sizes[axis] == 1) continue;
      bool joins = to <= kInner;
      for (std::size_t k = 0; joins && k < kViews; ++k) {
        joins = views[k].strides[axis] == strides_[to][k] * sizes_[to];
      }
      if (!joins) {
        --to;
        for (std::size_t k = 0; k < kViews; ++k) strides_[to][k] = views[k].strides[axis];
      }
      sizes_[to] *= sized.sizes[axis];
    }
  }

  Index size(int axis) const { return sizes_[axis]; }
  Index stride(int axis, std::size_t view) const { return strides_[axis][view]; }

  /// The same, over a part of one axis.
  Loop part(int axis, Range range) const {
    Loop cut = *this;
    cut.sizes_[axis] = range.size();
    cut.first_ = moved(first_, axis, range.begin);
    return cut;
  }

  /// Calls visit(pointers, count) in the order of memory, with runs of at most `limit`.
  template <class Visit>
  void for_runs(Index limit, const Visit& visit) const {
    for (Index i = 0; i < sizes_[0]; ++i) {
      for (Index j = 0; j < sizes_[1]; ++j) {
        for (Index k = 0; k < sizes_[2]; ++k) {
          const Pointers row = moved(moved(moved(first_, 0, i), 1, j), 2, k);
          for (Index done = 0; done < sizes_[kInner]; done += limit) {
            visit(moved(row, kInner, done), std::min(limit, sizes_[kInner] - done));
          }
        }
      }
    }
  }

 private:
  Pointers moved(Pointers pointers, int axis, Index distance) const {
    for (std::size_t k = 0; k < kViews; ++k) pointers[k] += distance * strides_[axis][k];
    return pointers;
  }

  Pointers first_{};
  std::array<Index, View::kAxes> sizes_{1, 1, 1, 1};
  std::array<std::array<Index, kViews>, View::kAxes> strides_{};
};

}  // namespace cairnn::cpu
