// Batched matrix products. Padding is zeroed in both factors, so it adds nothing to a sum.

#include "ops/ops.h"

namespace cairnn {
namespace {

/// The three tensors of y = a b, or their gradients, as [g, h, rows, columns].
struct Product {
  Padded a, b, y;
  bool is_transposed;  ///< whether b is stored that way

  struct Views {
    View a, b, y;
  };

  /// An index reaches as far as it does in any tensor that has it.
  Views views() const {
    const int columns = y.tensor.shape.rank() - 1, rows = columns - 1;
    const int b_depth = is_transposed ? columns : rows;
    Views all{a.box(), b.box(), y.box()};
    all.a.sizes[columns] = all.b.sizes[b_depth] =
        std::max(all.a.sizes[columns], all.b.sizes[b_depth]);
    all.y.sizes[rows] = all.a.sizes[rows];
    all.y.sizes[columns] = all.b.sizes[rows + columns - b_depth];
    for (int axis = 0; axis < rows; ++axis) {
      all.a.sizes[axis] = all.b.sizes[axis] = all.y.sizes[axis] =
          std::max(all.a.sizes[axis], all.b.sizes[axis]);
    }
    return all;
  }

  /// `part` of `tensor`, with the matrix on the last two of the four axes.
  View matrices(const Tensor& tensor, const View& part, bool transposed) const {
    View moved{tensor.as()};
    const int shift = View::kAxes - y.tensor.shape.rank();
    for (int axis = shift; axis < View::kAxes; ++axis) {
      const int to = transposed && axis >= 2 ? 5 - axis : axis;
      moved.sizes[to] = part.sizes[axis - shift];
      moved.strides[to] = part.strides[axis - shift];
    }
    return moved;
  }

  void forward(StridedKernels& kernels) const {
    const Views all = views();
    kernels.multiply_batches(matrices(a.tensor, a.filled(all.a), false),
                             matrices(b.tensor, b.filled(all.b), is_transposed),
                             matrices(y.tensor, all.y, false));
  }

  void backward(StridedKernels& kernels, const Tensor& dy, const Tensor& da,
                const Tensor& db) const {
    Views all = views();
    all.y.data = dy.as();
    a.filled(all.a);
    b.filled(all.b);
    y.filled(all.y);
    if (da) {
      kernels.multiply_batches(matrices(dy, all.y, false),
                               matrices(b.tensor, all.b, !is_transposed),
                               matrices(da, all.a, false));
    }
    if (!db) return;
    const View result = matrices(db, all.b, false);
    if (is_transposed) {
      kernels.multiply_batches(matrices(dy, all.y, true), matrices(a.tensor, all.a, false), result);
    } else {
      kernels.multiply_batches(matrices(a.tensor, all.a, true), matrices(dy, all.y, false), result);
    }
  }
};

Var record_product(Recorder& r, Var a, Var b, bool is_transposed) {
  const std::string name = is_transposed ? "matmul_transposed" : "matmul";
  const std::string expectation =
      name + ": needs f32 [..., m, k] and " + (is_transposed ? "[..., n, k]" : "[..., k, n]");
  const std::initializer_list<Var> given{a, b};
  require(is_float(a) && is_float(b) && std::min(a.shape().rank(), b.shape().rank()) >= 2,
          expectation, given);
  const int rank = std::max(a.shape().rank(), b.shape().rank()), columns = rank - 1,
            rows = rank - 2;
  const int b_depth = is_transposed ? columns : rows, b_columns = rows + columns - b_depth;
  a = ops::with_rank(r, a, rank);
  b = ops::with_rank(r, b, rank);
  require(a.shape()[columns] == b.shape()[b_depth], expectation, given);
  for (int axis = 0; axis < rows; ++axis) {
    if (a.shape()[axis] == b.shape()[axis]) continue;
    const bool a_is_single = a.shape()[axis] == 1;
    Var& single = a_is_single ? a : b;
    const Var& other = a_is_single ? b : a;
    require(single.shape()[axis] == 1, expectation, given);
    single = ops::without_lengths(r, single, axis, name);
    single = ops::broadcast(r, single, single.shape().with_size(axis, other.shape()[axis]),
                            r.axes(single), other);
  }

  Axes from_a = ops::mixing(r, a, columns, name), from_b = ops::mixing(r, b, b_depth, name);
  // The sum's own lengths must agree too.
  ops::merged(r, {.lengths = {from_a.lengths[columns]}}, {.lengths = {from_b.lengths[b_depth]}},
              name);
  from_a.lengths[columns] = {};
  from_b.lengths[columns] = from_b.lengths[b_columns];
  from_b.lengths[rows] = {};
  if (from_b.stream_axis == b_columns) from_b.stream_axis = columns;
  const Var y =
      r.output(a.shape().with_back(b.shape()[b_columns]), ops::merged(r, from_a, from_b, name),
               {Op::matmul, {a, b}, {is_transposed ? 1 : 0}});
  const Product product{r.padded(a), r.padded(b), r.padded(y), is_transposed};
  r.emit([&r, product] { product.forward(r.strided()); });
  r.set_derivative(y, [&r, product, a, b](const Tensor& dy) {
    r.emit([&r, product, dy, da = r.gradient_to_overwrite(a), db = r.gradient_to_overwrite(b)] {
      product.backward(r.strided(), dy, da, db);
    });
  });
  return y;
}

}  // namespace

Var Tape::matmul(const Var& a, const Var& b) { return record_product(recorder_, a, b, false); }

Var Tape::matmul_transposed(const Var& a, const Var& b) {
  return record_product(recorder_, a, b, true);
}

}  // namespace cairnn
