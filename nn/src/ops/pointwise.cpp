// Operations element by element, with broadcasting.

#include <fmt/core.h>

#include <optional>

#include "ops/ops.h"

namespace cairnn {
namespace ops {
namespace {

std::optional<Binary> dense_kernel_for(Map op) {
  if (op == Map::add) return Binary::add;
  if (op == Map::subtract) return Binary::subtract;
  return op == Map::multiply ? std::optional(Binary::multiply) : std::nullopt;
}

/// b may be absent.
void emit_map(Recorder& r, Map op, float k, const Tensor& a, const Tensor& b, const Padded& y) {
  const std::optional<Binary> dense = dense_kernel_for(op);
  if (dense && a.shape == y.tensor.shape && b.shape == a.shape && !y.has_padding()) {
    return r.emit([&r, dense, a, b, out = y.tensor] { r.kernels().binary(*dense, a, b, out); });
  }
  r.emit(
      [&r, op, k, a = View::of(a), b = View::of(b), y] { r.strided().map(op, k, a, b, y.box()); });
}

/// Turns dy into dx, in place.
void emit_slope(Recorder& r, Map op, float k, const Tensor& x, const Tensor& y, const Padded& dy) {
  const auto apply = [&](Map slope, const Tensor& other, float constant = 0) {
    emit_map(r, slope, constant, dy.tensor, other, dy);
  };
  if (op == Map::scale) apply(Map::scale, {}, k);
  if (op == Map::exp) apply(Map::multiply, y);
  if (op == Map::log) apply(Map::divide, x);
  if (op == Map::sqrt) {
    apply(Map::divide, y);
    apply(Map::scale, {}, 0.5F);
  }
  if (op == Map::abs) apply(Map::times_sign, x);
  if (op == Map::softplus) apply(Map::times_sigmoid, x);
  if (op == Map::huber) apply(Map::times_clamped, x, k);
}

// a takes dy itself, so b goes first.
void derive_pair(Recorder& r, Map op, const Var& a, const Var& b, const Var& y, const Tensor& dy) {
  const Padded out = r.padded(y);
  const bool divides = op == Map::divide || op == Map::divide_or_zero;
  if (divides) emit_map(r, op, 0, dy, r.value(b), out.with(dy));
  if (r.needs_gradient(b)) {
    const bool only_reads = op == Map::add && b.shape() != y.shape();
    const Padded share = out.with(only_reads ? dy : r.scratch(y.shape()));
    if (op == Map::multiply || divides) {
      emit_map(r, Map::multiply, 0, dy, r.value(divides ? y : a), share);
      if (divides) emit_map(r, Map::scale, -1, share.tensor, {}, share);
    } else if (!only_reads) {
      emit_map(r, Map::scale, op == Map::add ? 1 : -1, dy, {}, share);
    }
    fold_gradient(r, b, y, share.tensor);
  }
  if (!r.needs_gradient(a)) return;
  if (op == Map::multiply || op == Map::keep) emit_map(r, op, 0, dy, r.value(b), out.with(dy));
  fold_gradient(r, a, y, dy);
}

}  // namespace

void fold_gradient(Recorder& r, const Var& x, const Var& y, const Tensor& share) {
  if (!r.needs_gradient(x)) return;
  const bool sums = x.shape() != y.shape();
  const Padded from = r.padded(y).with(share);
  const Padded to = r.padded(x).with(sums ? r.gradient_to_overwrite(x) : share);
  if (!sums) r.adopt_gradient(x, share);
  if (!sums && same_padding(r.axes(x), r.axes(y))) return;
  r.emit([&r, from, to, sums] {
    View box = from.box();
    for (int axis = 0; axis < to.tensor.shape.rank(); ++axis) {
      if (to.tensor.shape[axis] == from.tensor.shape[axis]) box.sizes[axis] = to.extent(axis);
    }
    from.filled(box);
    if (sums) r.strided().reduce(Reduction::sum, box, to.box());
  });
}

Var map(Recorder& r, Map op, const Var& x, float k) {
  const Var y = r.output(x.shape(), r.axes(x), {Op::map, {x}, {static_cast<int>(op)}, {k}});
  emit_map(r, op, k, r.value(x), {}, r.padded(y));
  r.set_derivative(y, [&r, op, k, x, y](const Tensor& dy) {
    emit_slope(r, op, k, r.value(x), r.value(y), r.padded(y).with(dy));
    r.adopt_gradient(x, dy);
  });
  return y;
}

Var map(Recorder& r, Map op, Var a, Var b, std::string_view operation, float k) {
  const std::initializer_list<Var> given{a, b};
  const std::string expectation =
      fmt::format("{}: needs two f32 tensors that can be broadcast to one shape", operation);
  require(is_float(a) && is_float(b), expectation, given);
  const int rank = std::max(a.shape().rank(), b.shape().rank());
  a = with_rank(r, a, rank);
  b = with_rank(r, b, rank);
  Shape shape = a.shape();
  for (int axis = 0; axis < rank; ++axis) {
    if (a.shape()[axis] == b.shape()[axis]) continue;
    Var& single = a.shape()[axis] == 1 ? a : b;
    require(single.shape()[axis] == 1, expectation, given);
    shape = shape.with_size(axis, a.shape()[axis] * b.shape()[axis]);
    single = without_lengths(r, single, axis, operation);
  }
  Axes axes = merged(r, r.axes(a), r.axes(b), operation);
  if (axes.stream_axis >= 0 && shape[axes.stream_axis] != r.options().streams)
    axes.stream_axis = -1;
  const Var y = r.output(shape, axes, {Op::map, {a, b}, {static_cast<int>(op)}, {k}});
  emit_map(r, op, k, r.value(a), r.value(b), r.padded(y));
  r.set_derivative(y, [&r, op, a, b, y](const Tensor& dy) { derive_pair(r, op, a, b, y, dy); });
  return y;
}

Var lined_up(Recorder& r, const Var& mask, const Var& x, std::string_view operation) {
  const std::string expectation = fmt::format(
      "{}: needs a tensor, and a mask or weights that can be broadcast to its shape", operation);
  const int missing = x.shape().rank() - mask.shape().rank();
  require(is_filled(x) && is_filled(mask) && missing >= 0, expectation, {x, mask});
  const auto fits = [&](int in_front) {
    for (int axis = 0; axis < mask.shape().rank(); ++axis) {
      const std::int64_t size = mask.shape()[axis];
      if (size != 1 && size != x.shape()[in_front + axis]) return false;
    }
    return true;
  };
  const int own = r.axes(mask).stream_axis, wanted = r.axes(x).stream_axis;
  // A reshape may have lost track of x's streams, which then usually lie where the mask's do.
  const int in_front = own < 0      ? missing
                       : wanted < 0 ? (fits(0) ? 0 : missing)
                                    : std::clamp(wanted - own, 0, missing);
  require(fits(in_front), expectation, {x, mask});
  Tape tape = r.tape();
  Var lined = tape.detach(tape.to_float(mask));
  for (int added = 0; added < missing; ++added)
    lined = tape.unsqueeze(lined, added < in_front ? 0 : -1);
  return lined;
}

}  // namespace ops

namespace {

Var checked_map(Recorder& r, Map op, const Var& x, const std::string& operation, float k = 0) {
  require(is_float(x), operation + ": needs an f32 tensor", {x});
  return ops::map(r, op, x, k);
}

}  // namespace

Var Tape::constant(const Shape& shape, std::span<const float> values) {
  if (shape.rank() == 0 || values.empty() || shape.elements() != std::ssize(values)) {
    throw InputError(
        fmt::format("constant: {} values do not fill {}", values.size(), shape.to_string()));
  }
  return recorder_.output_in(recorder_.upload(shape, DType::f32, values.data()), {},
                             {.op = Op::constant, .floats = {values.begin(), values.end()}});
}

Var Tape::constant(double value) {
  const auto single = static_cast<float>(value);
  return constant({1}, {&single, 1});
}

Var Tape::unary(Unary op, const Var& x) {
  require(is_float(x), "unary: needs an f32 tensor", {x});
  Recorder& r = recorder_;
  const Var y = r.output(x.shape(), r.axes(x), {Op::unary, {x}, {static_cast<int>(op)}});
  const Padded out = r.padded(y);
  r.emit([&r, op, in = r.value(x), out] { r.kernels().unary(op, out.rows_of(in), out.rows()); });
  r.set_derivative(y, [&r, op, x, out](const Tensor& dy) {
    r.emit([&r, op, out, dy] {
      r.kernels().unary_backward(op, out.rows(), out.rows_of(dy), out.rows_of(dy));
    });
    r.adopt_gradient(x, dy);
  });
  return y;
}

Var Tape::exp(const Var& x) { return checked_map(recorder_, Map::exp, x, "exp"); }
Var Tape::log(const Var& x) { return checked_map(recorder_, Map::log, x, "log"); }
Var Tape::sqrt(const Var& x) { return checked_map(recorder_, Map::sqrt, x, "sqrt"); }
Var Tape::abs(const Var& x) { return checked_map(recorder_, Map::abs, x, "abs"); }

Var Tape::scale(const Var& x, double factor) {
  return checked_map(recorder_, Map::scale, x, "scale", static_cast<float>(factor));
}

Var Tape::binary(Binary op, const Var& a, const Var& b) {
  if (op == Binary::add) return ops::map(recorder_, Map::add, a, b, "add");
  if (op == Binary::subtract) return ops::map(recorder_, Map::subtract, a, b, "subtract");
  return ops::map(recorder_, Map::multiply, a, b, "multiply");
}

Var Tape::divide(const Var& a, const Var& b) {
  return ops::map(recorder_, Map::divide, a, b, "divide");
}

Var Tape::where(const Var& mask, const Var& x, double otherwise) {
  return ops::map(recorder_, Map::keep, x, ops::lined_up(recorder_, mask, x, "where"), "where",
                  static_cast<float>(otherwise));
}

Var Tape::to_float(const Var& x) {
  require(is_filled(x), "to_float: needs a tensor", {x});
  return is_ids(x) ? ops::map(recorder_, Map::from_integer, x) : x;
}

Var Tape::detach(const Var& x) {
  const Var same = ops::view(recorder_, x, x.shape(), recorder_.axes(x));
  recorder_.node(same).needs_gradient = false;
  return same;
}

}  // namespace cairnn
