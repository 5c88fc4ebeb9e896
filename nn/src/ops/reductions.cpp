// Operations that combine elements along an axis. Each first fills the padding with its neutral
// value, as graph/padded.h says.

#include <fmt/core.h>

#include <limits>

#include "ops/ops.h"

namespace cairnn {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// The part of `x` that y's elements draw on. Where y has lost lengths, that is more than x's box.
View box_for(const Padded& x, const Padded& y) {
  View box = x.box();
  for (int axis = 0; axis < x.tensor.shape.rank(); ++axis) {
    if (y.tensor.shape[axis] > 1) box.sizes[axis] = y.extent(axis);
  }
  return box;
}

/// The result has size 1 on `axes`. A mean divides by their sizes, so they must have no padding.
Var reduce_axes(Recorder& r, Reduction op, const Var& x, const std::vector<std::int64_t>& axes,
                const Axes& result, bool is_mean = false) {
  Shape shape = x.shape();
  for (const std::int64_t axis : axes) shape = shape.with_size(static_cast<int>(axis), 1);
  Origin origin{Op::reduce, {x}, {static_cast<int>(op), is_mean ? 1 : 0}};
  origin.integers.insert(origin.integers.end(), axes.begin(), axes.end());
  const Var y = r.output(shape, result, std::move(origin));
  const Padded in = r.padded(x), out = r.padded(y);
  const bool is_max = op == Reduction::max;
  const auto factor =
      static_cast<float>(is_mean ? 1.0 * shape.elements() / x.shape().elements() : 1);
  r.emit([&r, op, in, out, is_max, factor] {
    const View box = out.box();
    r.strided().reduce(op, in.filled(box_for(in, out), is_max ? kLowest : 0), box);
    if (is_max) r.strided().map(Map::replace_lowest, 0, box, {}, box);
    if (factor != 1) r.strided().map(Map::scale, factor, box, {}, box);
  });
  r.set_derivative(y, [&r, x, in, out, is_max, factor](const Tensor& dy) {
    const Padded dx = in.with(r.gradient_to_overwrite(x));
    if (!is_max) {
      return r.emit([&r, dx, dy, factor] {
        r.strided().map(Map::scale, factor, View::of(dy), {}, dx.box());
      });
    }
    // Equal maxima share the gradient.
    r.emit([&r, in, out, dx, dy, counts = out.with(r.scratch(dy.shape))] {
      const View hits = box_for(dx, out), shares = counts.box();
      r.strided().map(Map::equal, 0, View::of(in.tensor), View::of(out.tensor), hits);
      r.strided().reduce(Reduction::sum, dx.filled(hits), shares);
      r.strided().map(Map::divide_or_zero, 0, View::of(dy), shares, shares);
      r.strided().map(Map::multiply, 0, hits, shares, hits);
    });
  });
  return y;
}

Var reduce_axis(Recorder& r, Reduction op, const Var& x, int axis, bool is_mean = false) {
  Axes axes = r.axes(x);
  axes.lengths[axis] = {};
  if (axis == axes.stream_axis && r.options().streams > 1) {
    require(
        !axes.has_lengths(),
        "sum, mean or max over the streams: steps that no sequence has would become data. Reduce "
        "the steps first; it needs a tensor without lengths",
        {x});
    axes = {};
  }
  return reduce_axes(r, op, x, {axis}, axes, is_mean);
}

int float_axis(const Var& x, int axis, const std::string& operation) {
  require(is_float(x), operation + ": needs an f32 tensor", {x});
  return axis_of(x, axis, operation);
}

Var masked(Recorder& r, const Var& x, const Var& mask, float neutral, std::string_view operation) {
  if (!mask) return x;
  return ops::map(r, Map::keep, x, ops::lined_up(r, mask, x, operation), operation, neutral);
}

}  // namespace

Var ops::total(Recorder& r, const Var& x) {
  std::vector<std::int64_t> all;
  while (std::ssize(all) < x.shape().rank()) all.push_back(std::ssize(all));
  return view(r, reduce_axes(r, Reduction::sum, x, all, {}), {1}, {});
}

Var Tape::sum(const Var& x, int axis, const Var& mask) {
  Recorder& r = recorder_;
  axis = float_axis(x, axis, "sum");
  return ops::squeeze(r, reduce_axis(r, Reduction::sum, masked(r, x, mask, 0, "sum"), axis), axis);
}

Var Tape::max(const Var& x, int axis, const Var& mask) {
  Recorder& r = recorder_;
  axis = float_axis(x, axis, "max");
  return ops::squeeze(r, reduce_axis(r, Reduction::max, masked(r, x, mask, kLowest, "max"), axis),
                      axis);
}

Var Tape::mean(const Var& x, int axis, const Var& mask) {
  Recorder& r = recorder_;
  axis = float_axis(x, axis, "mean");
  const Axes axes = r.axes(x);
  if (!mask && !axes.lengths[axis] && !(axis == axes.stream_axis && axes.has_padding())) {
    return ops::squeeze(r, reduce_axis(r, Reduction::sum, x, axis, /*is_mean=*/true), axis);
  }
  const Var kept = masked(r, x, mask, 0, "mean");
  Var ones = ops::valid_ones(r, kept);
  if (mask)
    ones = masked(r, ops::broadcast(r, ones, kept.shape(), r.axes(kept), kept), mask, 0, "mean");
  return ops::squeeze(r,
                      ops::map(r, Map::divide_or_zero, reduce_axis(r, Reduction::sum, kept, axis),
                               reduce_axis(r, Reduction::sum, ones, axis), "mean"),
                      axis);
}

Var Tape::softmax(const Var& x, int axis, const Var& mask) {
  Recorder& r = recorder_;
  axis = float_axis(x, axis, "softmax");
  const Var scores = masked(r, x, mask, kLowest, "softmax");
  const Var y = r.output(x.shape(), r.axes(scores), {Op::softmax, {scores}, {axis}});
  const Padded in = r.padded(scores), out = r.padded(y);
  const auto one_for_each = [axis,
                             room = View::of(r.scratch(x.shape().with_size(axis, 1)))](View box) {
    box.sizes[axis] = 1;
    return Padded::with_sizes(room, box);
  };
  r.emit([&k = r.strided(), in, out, one_for_each] {
    const View from = in.filled(in.box(), kLowest), to = out.box(), each = one_for_each(to);
    k.reduce(Reduction::max, from, each);
    k.map(Map::exp_difference, 0, from, each, to);
    k.reduce(Reduction::sum, to, each);
    k.map(Map::divide_or_zero, 0, to, each, to);
  });
  r.set_derivative(y, [&r, scores, out, one_for_each](const Tensor& dy) {
    const Padded dx = out.with(r.gradient_to_overwrite(scores));
    r.emit([&k = r.strided(), out, dx, dy = View::of(dy), one_for_each] {
      const View shares = View::of(out.tensor), to = dx.box(), each = one_for_each(to);
      k.map(Map::multiply, 0, dy, shares, to);
      k.reduce(Reduction::sum, dx.filled(to), each);
      k.map(Map::subtract, 0, dy, each, to);
      k.map(Map::multiply, 0, to, shares, to);
    });
  });
  return y;
}

Var Tape::argmax(const Var& x) {
  Recorder& r = recorder_;
  const int last = float_axis(x, -1, "argmax");
  const Var y = r.output(last == 0 ? Shape{1} : x.shape().without_axis(last),
                         ops::without_axis(ops::mixing(r, x, last, "argmax"), last),
                         {Op::argmax, {x}}, DType::i32);
  r.node(y).ids.computed_below = x.shape().back();
  r.emit([&r, in = r.padded(x), out = r.value(y), last] {
    r.strided().argmax(in.padding.lengths[last] != nullptr ? in.filled_rows(kLowest) : in.rows(),
                       out);
  });
  return y;
}

}  // namespace cairnn
