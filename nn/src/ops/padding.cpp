// How lengths and absent streams pass from operands to results.

#include <fmt/core.h>

#include <limits>

#include "cairnn/text/printable.h"
#include "ops/ops.h"

namespace cairnn {
namespace ops {
namespace {

bool same_var(const Var& a, const Var& b) { return Recorder::index_of(a) == Recorder::index_of(b); }

bool is_one_step(const Node& lengths) {
  return lengths.origin.op == Op::cut_lengths && lengths.origin.integers.back() == 1;
}

Var merged_lengths(Recorder& r, const Var& a, const Var& b, std::string_view operation) {
  if (!a || !b || same_var(a, b)) return a ? a : b;
  const int first = r.node(a).lengths_root, second = r.node(b).lengths_root;
  // Taking the shorter here would hide a fault in the data.
  if (first != second) {
    throw InputError(fmt::format(
        "{}: its sequences have unlike lengths, '{}' and '{}'. If they are meant to, give one the "
        "other's by with_lengths",
        operation, text::printable(r.nodes()[first].origin.name),
        text::printable(r.nodes()[second].origin.name)));
  }
  // A loop's state would be padding from the first step that a sequence lacks to the loop's end.
  if (is_one_step(r.node(a)) && is_one_step(r.node(b))) {
    throw InputError(fmt::format(
        "{}: its operands are unlike steps, and a sequence may lack either. For a loop, use scan; "
        "or with_lengths(step, {{}}) makes a step that is lacking 0",
        operation));
  }
  return cut_lengths(r, a, b, 0, std::numeric_limits<std::int32_t>::max());
}

}  // namespace

bool same_padding(const Axes& a, const Axes& b) {
  return a.may_be_absent == b.may_be_absent && std::ranges::equal(a.lengths, b.lengths, same_var);
}

Axes with_axis(const Axes& axes, int axis) {
  Axes result{axes.stream_axis + (axes.stream_axis >= axis ? 1 : 0), axes.may_be_absent};
  for (int i = 0; i + 1 < Shape::kMaxRank; ++i)
    result.lengths[i < axis ? i : i + 1] = axes.lengths[i];
  return result;
}

Axes without_axis(const Axes& axes, int axis) {
  Axes result{axes.stream_axis == axis ? -1 : axes.stream_axis - (axes.stream_axis > axis ? 1 : 0),
              axes.may_be_absent};
  for (int i = 0; i + 1 < Shape::kMaxRank; ++i)
    result.lengths[i] = axes.lengths[i < axis ? i : i + 1];
  return result;
}

Axes merged(Recorder& r, const Axes& a, const Axes& b, std::string_view operation) {
  Axes result{a.stream_axis >= 0 ? a.stream_axis : b.stream_axis,
              a.may_be_absent || b.may_be_absent};
  if (b.stream_axis >= 0 && b.stream_axis != result.stream_axis && r.options().streams > 1) {
    if (!a.has_padding() && !b.has_padding()) return {};
    throw InputError(fmt::format("{}: its operands have their streams on unlike axes, {} and {}",
                                 operation, a.stream_axis, b.stream_axis));
  }
  for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
    result.lengths[axis] = merged_lengths(r, a.lengths[axis], b.lengths[axis], operation);
  }
  return result;
}

Axes mixing(Recorder& r, const Var& x, int axis, std::string_view operation) {
  Axes axes = r.axes(x);
  if (axis != axes.stream_axis) return axes;
  require(!axes.has_padding() || r.options().streams == 1,
          fmt::format("{}: axis {} is that of the streams, and must stay whole", operation, axis),
          {x});
  axes.stream_axis = -1;
  return axes;
}

Axes row_axes(Recorder& r, const Var& x, std::string_view operation) {
  const int last = x.shape().rank() - 1;
  require(!r.axes(x).lengths[last],
          fmt::format("{}: the last axis must have no lengths", operation), {x});
  return mixing(r, x, last, operation);
}

Var cut_lengths(Recorder& r, const Var& a, const Var& b, std::int64_t skipped, std::int64_t most,
                const Var& x, int axis) {
  Var& cut = r.shared_lengths()[{Recorder::index_of(a), Recorder::index_of(b), skipped, most}];
  if (cut) return cut;
  cut = r.output(a.shape(), {0, r.axes(a).may_be_absent},
                 {Op::cut_lengths, {a, b, x}, {axis, skipped, most}}, DType::i32);
  Node& made = r.node(cut);
  const bool is_first = r.node(a).lengths_root < 0;
  made.lengths_root = is_first ? Recorder::index_of(a) : r.node(a).lengths_root;
  made.longest =
      is_first ? most : std::min(most, std::min(r.node(a).longest, r.node(b).longest) - skipped);
  made.ids.computed_below = made.longest + 1;
  r.emit([&r, first = r.value(a), second = r.value(b), skipped, most, out = made.value] {
    r.strided().cut_lengths(first, second, static_cast<std::int32_t>(skipped),
                            static_cast<std::int32_t>(most), out);
  });
  return cut;
}

Var repad(Recorder& r, const Var& x, const Axes& axes) {
  if (same_padding(r.axes(x), axes)) return x;
  const Var y = r.output(x.shape(), axes, {Op::repad, {x}}, x.dtype());
  r.node(y).ids = r.node(x).ids;
  const Padded in = r.padded(x), out = r.padded(y);
  r.emit([&r, in, out] {
    const View box = out.box();
    r.strided().map(Map::copy, 0, View::of(in.tensor), {}, box);
    in.filled(box);
    if (out.tensor.dtype == DType::i32) out.filled(box);
  });
  r.set_derivative(y, [&r, x, y](const Tensor& dy) { fold_gradient(r, x, y, dy); });
  return y;
}

Var without_lengths(Recorder& r, const Var& x, int axis, std::string_view operation) {
  Axes axes = r.axes(x);
  if (!std::exchange(axes.lengths[axis], {})) return x;
  require(x.shape()[axis] == 1,
          fmt::format("{}: axis {} has lengths, so its padding would become data; with_lengths(x, "
                      "{{}}) makes it zeros if that is meant. It needs an axis without lengths",
                      operation, axis),
          {x});
  return repad(r, x, axes);
}

Var valid_ones(Recorder& r, const Var& x) {
  const Axes axes = r.axes(x);
  Shape shape = x.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis != axes.stream_axis && !axes.lengths[axis]) shape = shape.with_size(axis, 1);
  }
  const Var ones = r.output(shape, axes, {Op::ones, {x}});
  r.node(ones).needs_gradient = false;
  r.emit([&r, out = r.padded(ones)] { r.strided().map(Map::fill, 1, {}, {}, out.box()); });
  return ones;
}

void require_sequences(Recorder& r, const Var& x, const std::string& operation) {
  const std::int64_t streams = r.options().streams;
  require(is_filled(x) && x.shape().rank() >= 2 && x.shape()[1] == streams &&
              (r.axes(x).stream_axis == 1 || r.axes(x).stream_axis < 0 || streams == 1),
          operation + ": needs [steps, streams, ...]", {x});
}

}  // namespace ops

Var Tape::lengths(const Var& x) {
  Recorder& r = recorder_;
  ops::require_sequences(r, x, "lengths");
  if (const Var known = r.axes(x).lengths[0]) return known;
  const std::vector<std::int32_t> all(x.shape()[1], static_cast<std::int32_t>(x.shape()[0]));
  const Var full =
      r.output_in(r.upload({x.shape()[1]}, DType::i32, all.data()), {0}, {Op::full_lengths, {x}});
  r.node(full).ids.computed_below = x.shape()[0] + 1;
  return full;
}

Var Tape::with_lengths(const Var& x, const Var& lengths) {
  Recorder& r = recorder_;
  ops::require_sequences(r, x, "with_lengths");
  require(!lengths || (is_ids(lengths) && lengths.shape() == Shape{x.shape()[1]}),
          "with_lengths: needs [steps, streams, ...] and i32 lengths [streams]", {x, lengths});
  Axes axes = r.axes(x);
  axes.stream_axis = 1;
  axes.lengths[0] = lengths;
  if (lengths) {
    const std::int64_t steps = x.shape()[0];
    const Node& given = r.node(lengths);
    axes.may_be_absent = axes.may_be_absent || given.axes.may_be_absent;
    if (given.lengths_root < 0) r.limit_ids(lengths, {.end = steps + 1, .noun = "length"});
    if (given.lengths_root < 0 || given.longest > steps) {
      axes.lengths[0] = ops::cut_lengths(r, lengths, lengths, 0, steps, x);
    }
  }
  const Var y = ops::repad(r, x, axes);
  if (lengths && r.node(lengths).origin.op == Op::input) {
    r.node(y).ids.hide_past(Recorder::index_of(lengths));
  }
  return y;
}

Var Tape::last_step(const Var& x) {
  Recorder& r = recorder_;
  ops::require_sequences(r, x, "last_step");
  if (!r.axes(x).lengths[0]) return ops::squeeze(r, slice(x, 0, -1), 0);
  require(is_float(x), "last_step: needs an f32 tensor", {x});
  const Var y =
      r.output(x.shape().without_axis(0), ops::without_axis(r.axes(x), 0), {Op::last_step, {x}});
  const Tensor steps = r.value(r.axes(x).lengths[0]);
  r.emit([&r, steps, in = r.value(x), out = r.value(y)] { r.strided().last_step(steps, in, out); });
  r.set_derivative(y, [&r, x, steps](const Tensor& dy) {
    r.emit([&r, steps, dy, dx = r.gradient_to_add_to(x)] {
      r.strided().last_step_backward(steps, dy, dx);
    });
  });
  return y;
}

}  // namespace cairnn
