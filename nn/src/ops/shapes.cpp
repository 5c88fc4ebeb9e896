// Operations that move elements and compute nothing.

#include <fmt/core.h>

#include <numeric>

#include "ops/ops.h"

namespace cairnn {
namespace ops {

Var view(Recorder& r, const Var& x, const Shape& shape, const Axes& axes) {
  const Var y = r.output_in(r.value(x).view(0, shape), axes, {Op::view, {x}});
  r.node(y).ids = r.node(x).ids.rearranged();
  r.set_derivative(y, [&r, x](const Tensor& dy) { r.adopt_gradient(x, dy); });
  return y;
}

Var with_rank(Recorder& r, Var x, int rank) {
  while (x.shape().rank() < rank)
    x = view(r, x, x.shape().with_axis(0, 1), with_axis(r.axes(x), 0));
  return x;
}

Var squeeze(Recorder& r, const Var& x, int axis) {
  if (x.shape().rank() == 1) return x;
  return view(r, x, x.shape().without_axis(axis), without_axis(r.axes(x), axis));
}

Var broadcast(Recorder& r, const Var& x, const Shape& shape, const Axes& axes, const Var& like) {
  if (shape == x.shape()) return repad(r, x, axes);
  const Var y = r.output(shape, axes, {Op::broadcast, {x, like}});
  r.node(y).needs_gradient = r.needs_gradient(x);
  r.emit([&r, in = View::of(r.value(x)), out = r.padded(y)] {
    r.strided().map(Map::copy, 0, in, {}, out.box());
  });
  r.set_derivative(y, [&r, x, y](const Tensor& dy) { fold_gradient(r, x, y, dy); });
  return y;
}

}  // namespace ops

namespace {

View from_index(const Tensor& tensor, int axis, std::int64_t index) {
  View view = View::of(tensor);
  view.data += index * view.strides[axis];
  return view;
}

/// The axis of `to` that holds the same runs of memory as an axis of `from`, or -1.
int axis_after_reshape(const Shape& from, int axis, const Shape& to) {
  const std::int64_t outer =
      std::accumulate(from.begin(), from.begin() + axis, std::int64_t{1}, std::multiplies());
  // Among several of size 1, an axis keeps its place in the order.
  std::int64_t earlier_ones = 0;
  for (int i = axis - 1; i >= 0 && from[i] == 1; --i) ++earlier_ones;
  int found = -1;
  std::int64_t product = 1;
  for (int i = 0; i < to.rank(); product *= to[i++]) {
    if (product != outer || to[i] != from[axis]) continue;
    found = i;
    if (earlier_ones-- == 0) break;
  }
  return found;
}

}  // namespace

Var Tape::slice(const Var& x, int axis, std::int64_t begin, std::int64_t end) {
  Recorder& r = recorder_;
  axis = axis_of(x, axis, "slice");
  const std::int64_t size = x.shape()[axis];
  const std::int64_t first = begin < 0 ? begin + size : begin;
  const std::int64_t stop = end == kToEnd ? size : (end < 0 ? end + size : end);
  require(first >= 0 && first < stop && stop <= size,
          fmt::format("slice: needs a tensor that has the elements {} to {} on axis {}", first,
                      stop - 1, axis),
          {x});
  require(
      begin >= 0 || !r.axes(x).lengths[axis],
      fmt::format("slice: axis {} has lengths, so each sequence would begin elsewhere; last_step "
                  "gives the last of each. It needs a begin of 0 or more",
                  axis),
      {x});
  if (stop - first == size) return x;
  Axes axes = ops::mixing(r, x, axis, "slice");
  const bool drops_ends = end < 0 && axes.lengths[axis];
  if (Var& lengths = axes.lengths[axis]) {
    lengths = ops::cut_lengths(r, lengths, lengths, drops_ends ? first - end : first, stop - first,
                               x, axis);
  }
  const Var y = r.output(x.shape().with_size(axis, stop - first), axes,
                         {Op::slice, {x}, {axis, first, stop}}, x.dtype());
  r.node(y).ids = r.node(x).ids.cut(axis, first, stop);
  const Padded out = r.padded(y);
  r.emit([&r, in = from_index(r.value(x), axis, first), out] {
    r.strided().map(Map::copy, 0, in, {}, out.box());
  });
  r.set_derivative(y, [&r, x, axis, first, out, drops_ends](const Tensor& dy) {
    if (drops_ends) r.emit([padded = out.with(dy)] { padded.filled(padded.box()); });
    r.emit([&r, out, dy, dx = from_index(r.gradient_to_add_to(x), axis, first)] {
      r.strided().map(Map::add, 0, dx, View::of(dy), Padded::with_sizes(dx, out.box()));
    });
  });
  return y;
}

Var Tape::reshape(const Var& x, const Shape& shape) {
  Recorder& r = recorder_;
  require(is_filled(x) && shape.rank() > 0 && shape.elements() == x.shape().elements(),
          "reshape: needs as many elements as " + shape.to_string(), {x});
  Var source = x;
  Axes axes{-1, r.axes(x).may_be_absent};
  if (const int streams = r.axes(x).stream_axis; streams >= 0) {
    axes.stream_axis = axis_after_reshape(x.shape(), streams, shape);
    if (axes.stream_axis < 0) ops::mixing(r, x, streams, "reshape");
  }
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (!r.axes(x).lengths[axis]) continue;
    const int kept = x.shape()[axis] == 1 ? -1 : axis_after_reshape(x.shape(), axis, shape);
    if (kept >= 0) axes.lengths[kept] = r.axes(x).lengths[axis];
    if (kept < 0) source = ops::without_lengths(r, source, axis, "reshape");
  }
  return ops::view(r, source, shape, axes);
}

Var Tape::unsqueeze(const Var& x, int axis) {
  axis = axis_of(x, axis, "unsqueeze", /*extra=*/1);
  return ops::view(recorder_, x, x.shape().with_axis(axis, 1),
                   ops::with_axis(recorder_.axes(x), axis));
}

Var Tape::transpose(const Var& x, int first_axis, int second_axis) {
  Recorder& r = recorder_;
  const int a = axis_of(x, first_axis, "transpose"), b = axis_of(x, second_axis, "transpose");
  Axes axes = r.axes(x);
  std::swap(axes.lengths[a], axes.lengths[b]);
  if (axes.stream_axis == a || axes.stream_axis == b) axes.stream_axis = a + b - axes.stream_axis;
  const Var y = r.output(x.shape().with_size(a, x.shape()[b]).with_size(b, x.shape()[a]), axes,
                         {Op::transpose, {x}, {a, b}}, x.dtype());
  r.node(y).ids = r.node(x).ids.rearranged();
  const auto emit_swap = [&r, a, b](const Tensor& from, const Padded& to) {
    View swapped = View::of(from);
    std::swap(swapped.strides[a], swapped.strides[b]);
    r.emit([&r, swapped, to] { r.strided().map(Map::copy, 0, swapped, {}, to.box()); });
  };
  emit_swap(r.value(x), r.padded(y));
  r.set_derivative(y, [&r, x, emit_swap](const Tensor& dy) {
    emit_swap(dy, r.padded(x).with(r.gradient_to_overwrite(x)));
  });
  return y;
}

Var Tape::concat(const std::vector<Var>& parts, int axis) {
  Recorder& r = recorder_;
  if (parts.empty()) throw InputError("concat: needs at least one tensor");
  axis = axis_of(parts[0], axis, "concat");
  std::vector<Var> pieces;
  Axes axes;
  std::int64_t size = 0;
  for (const Var& part : parts) {
    require(is_filled(part) && part.dtype() == parts[0].dtype() &&
                part.shape().with_size(axis, 0) == parts[0].shape().with_size(axis, 0),
            fmt::format("concat: needs tensors of one type that differ only on axis {}", axis),
            {parts[0], part});
    const bool keeps_lengths = &part == &parts.back() && part.shape()[axis] > 1;
    pieces.push_back(keeps_lengths ? part : ops::without_lengths(r, part, axis, "concat"));
    axes = ops::merged(r, axes, ops::mixing(r, pieces.back(), axis, "concat"), "concat");
    size += part.shape()[axis];
  }
  for (Var& piece : pieces) {
    Axes own = axes;
    own.lengths[axis] = r.axes(piece).lengths[axis];
    piece = ops::repad(r, piece, own);
  }
  if (Var& lengths = axes.lengths[axis]) {
    lengths = ops::cut_lengths(r, lengths, lengths, parts.back().shape()[axis] - size, size,
                               parts.back(), axis);
  }
  const Var y = r.output(parts[0].shape().with_size(axis, size), axes, {Op::concat, pieces, {axis}},
                         parts[0].dtype());
  std::int64_t next = 0;
  for (const Var& piece : pieces) {
    r.node(y).ids.add(r.node(piece).ids.rearranged());
    r.emit([&r, in = r.padded(piece), out = from_index(r.value(y), axis, next)] {
      r.strided().map(Map::copy, 0, View::of(in.tensor), {}, Padded::with_sizes(out, in.box()));
    });
    next += piece.shape()[axis];
  }
  r.set_derivative(y, [&r, pieces, axis](const Tensor& dy) {
    std::int64_t first = 0;
    for (const Var& piece : pieces) {
      if (const Tensor dx = r.gradient_to_overwrite(piece)) {
        r.emit([&r, from = from_index(dy, axis, first), to = r.padded(piece).with(dx)] {
          r.strided().map(Map::copy, 0, from, {}, to.box());
        });
      }
      first += piece.shape()[axis];
    }
  });
  return y;
}

}  // namespace cairnn
