#pragma once

// The kernels from which the tape builds its general operations. They work on strided views, so one
// kernel serves a broadcast, a slice and a transpose. Few of them know of lengths: an operation
// first has fill_padding write its neutral value, and then runs a dense kernel.

#include <array>
#include <cstdint>

#include "cairnn/core/tensor.h"

namespace cairnn {

/// Four axes over elements of four bytes. The tensor's own come first, and the rest have size 1.
struct View {
  static constexpr int kAxes = Shape::kMaxRank;

  static View of(const Tensor& tensor) {
    View view{tensor.as()};
    std::int64_t stride = 1;
    for (int axis = tensor.shape.rank() - 1; axis >= 0; --axis) {
      view.sizes[axis] = tensor.shape[axis];
      view.strides[axis] = tensor.shape[axis] == 1 ? 0 : stride;
      stride *= tensor.shape[axis];
    }
    return view;
  }
  std::int64_t elements() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

  float* data = nullptr;
  // These are plain arrays, since a GPU's code cannot call std::array's members.
  std::int64_t sizes[kAxes] = {1, 1, 1, 1};
  std::int64_t strides[kAxes] = {};
};

/// y = f(a, b), with a constant k.
enum class Map {
  fill,  ///< k
  copy,  ///< a, bit for bit
  add,
  subtract,
  multiply,
  divide,
  divide_or_zero,  ///< 0 where b is 0
  scale,           ///< k a
  keep,            ///< a where b is not 0, and else k
  replace_lowest,  ///< a, but k for minus infinity
  equal,           ///< 1 or 0
  not_negative,    ///< 1 or 0, of a
  from_integer,    ///< of an i32 a
  exp,
  exp_difference,  ///< exp(a - b), but 0 where a is minus infinity
  log,
  sqrt,
  abs,
  softplus,       ///< log(1 + exp(a))
  huber,          ///< a a / 2 up to |a| = k, and then straight
  times_sign,     ///< a sign(b)
  times_sigmoid,  ///< a sigmoid(b)
  times_clamped,  ///< a clamp(b, -k, k)
};

enum class Reduction { sum, max };

/// Which elements of a view are padding: those of a stream from *streams on, and those whose index
/// on some axis is at least that axis's length for their stream. All pointers may be null.
struct Padding {
  int stream_axis = -1;  ///< -1 if all elements are of stream 0
  const std::int32_t* streams = nullptr;
  const std::int32_t* lengths[View::kAxes] = {};
};

struct CtcProblem {
  Tensor logits;        ///< [steps, streams, classes]
  Tensor labels;        ///< i32 [most labels, streams]
  Tensor steps;         ///< i32 [streams], or absent for all
  Tensor label_counts;  ///< likewise
  std::int32_t blank;
  Tensor losses;   ///< [streams]: minus the log of the labels' probability
  Tensor dlogits;  ///< if given, each loss's gradient; 0 if it is infinite. Padding is not written
  Tensor work;     ///< [streams, steps + 2, 2 most labels + 1, 2]: a double for each state
};

/// As Kernels. Views and tensors are f32 unless said, and no tensor's padding has any meaning.
class StridedKernels {
 public:
  virtual ~StridedKernels() = default;

  /// Over y's sizes; those of a and b are not used, and one that `op` does not read may be null. y
  /// may be a or b.
  virtual void map(Map op, float k, const View& a, const View& b, const View& y) = 0;
  /// Overwrites y, which has x's sizes, but 1 on the axes to reduce. A NaN is the largest value,
  /// and the largest of none is minus infinity.
  virtual void reduce(Reduction op, const View& x, const View& y) = 0;
  /// Writes the bits of `value`.
  virtual void fill_padding(const Padding& padding, float value, const View& x) = 0;
  /// y [g, h, m, n] = a [g, h, m, k] b [g, h, k, n]. y's rows are contiguous, and so are the rows
  /// or the columns of a and b.
  virtual void multiply_batches(const View& a, const View& b, const View& y) = 0;

  /// All i32: y = clamp(min(a, b) - skipped, 0, most).
  virtual void cut_lengths(const Tensor& a, const Tensor& b, std::int32_t skipped,
                           std::int32_t most, const Tensor& y) = 0;
  /// y[b] = x[lengths[b] - 1, b], or 0 for a length of 0. x is [steps, streams, ...].
  virtual void last_step(const Tensor& lengths, const Tensor& x, const Tensor& y) = 0;
  /// dx[lengths[b] - 1, b] += dy[b].
  virtual void last_step_backward(const Tensor& lengths, const Tensor& dy, const Tensor& dx) = 0;

  /// For each row, the i32 index of its first largest value.
  virtual void argmax(const Tensor& x, const Tensor& y) = 0;
  /// Gives each row the mean 0 and the variance 1, and writes 1 / sqrt(variance + epsilon) for it.
  virtual void normalize(const Tensor& x, float epsilon, const Tensor& y, const Tensor& scales) = 0;
  /// Turns dy into dx, in place.
  virtual void normalize_backward(const Tensor& y, const Tensor& scales, const Tensor& dy) = 0;
  virtual void ctc(const CtcProblem& problem) = 0;
};

}  // namespace cairnn
