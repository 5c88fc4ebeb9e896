// The softmax loss. Its work is deferred to the end of the recording, when two things are known:
// whether anything else reads the logits, and what the loss's gradient is multiplied by. If the
// logits are still only the promise of a linear layer, one kernel does both, and they get no
// memory.
//
// Either kernel gives its gradients with the loss, during the forward pass. So the derivative has
// only to scale them and hand them on.

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "cairnn/core/linear_loss.h"
#include "ops/ops.h"

namespace cairnn {
namespace {

/// What each row of the logits is scored against. A negative target leaves its row out.
struct RowTargets {
  Tensor targets, weights;

  /// As far as work on `rows` reaches. Without an axis before the last, that is one row.
  RowTargets cut_to(const Padded& rows) const {
    if (rows.tensor.shape.rank() == 1) return *this;
    return {rows.rows_of(targets), rows.rows_of(weights)};
  }
};

/// A copy of the targets that is negative in the padding.
Tensor marked_targets(Recorder& r, const Var& classes, const Axes& axes) {
  if (!axes.has_padding()) return r.value(classes);
  const Padded marked = r.padded(r.scratch(classes.shape(), DType::i32), axes);
  r.emit([&r, from = View::of(r.value(classes)), to = View::of(marked.tensor), marked] {
    r.strided().map(Map::copy, 0, from, {}, to);
    marked.filled(to, std::bit_cast<float>(-1));
  });
  return marked.tensor;
}

void hand_on(Recorder& r, const Var& var, const Tensor& gradient, const Tensor& seed) {
  if (!gradient) return;
  if (r.is_unit_seed(seed)) return r.adopt_gradient(var, gradient);
  ops::scale_and_adopt(r, var, gradient, {seed.as()});
}

void emit_loss_of_logits(Recorder& r, const Var& logits, const RowTargets& all, const Var& totals) {
  const Padded in = r.padded(logits);
  const bool is_trained = r.node(totals).gradient && r.needs_gradient(logits);
  const Tensor dlogits = is_trained ? r.scratch(logits.shape()) : Tensor{};
  r.emit([&r, in, all, out = r.value(totals), dlogits] {
    const bool lacks_classes = in.padding.lengths[in.tensor.shape.rank() - 1] != nullptr;
    const RowTargets wanted = all.cut_to(in);
    r.kernels().weighted_softmax_loss(lacks_classes ? in.filled_rows(-HUGE_VALF) : in.rows(),
                                      wanted.targets, wanted.weights, out, in.rows_of(dlogits));
  });
  r.set_derivative(
      totals, [&r, logits, dlogits](const Tensor& seed) { hand_on(r, logits, dlogits, seed); });
}

void emit_loss_of_layer(Recorder& r, const Origin& linear, const RowTargets& all,
                        const Var& totals) {
  const Var x = linear.inputs[0], weight = linear.inputs[1], bias = linear.inputs[2];
  const Tensor seed = r.node(totals).gradient;
  // What the derivative has yet to hand on.
  std::vector<std::pair<Var, Tensor>> shares;
  const auto share_of = [&](const Var& var) {
    if (!seed || !r.needs_gradient(var)) return Tensor{};
    return shares.emplace_back(var, r.scratch(var.shape())).second;
  };
  const auto sum_for = [&](const Var& var) {
    if (var && r.is_parameter(var) && seed && r.is_unit_seed(seed)) return r.node(var).gradient;
    const Tensor sum = share_of(var);
    if (sum) r.emit([&r, sum] { r.device().compute_stream().zero(sum.data, sum.bytes()); });
    return sum;
  };
  const LinearLoss whole{.weight = r.value(weight),
                         .bias = r.value_if(bias),
                         .totals = r.value(totals),
                         .dx = share_of(x),
                         .dweight = sum_for(weight),
                         .dbias = sum_for(bias)};
  r.emit([&r, in = r.padded(x), all, whole] {
    const RowTargets wanted = all.cut_to(in);
    LinearLoss live = whole;
    live.x = whole.dweight ? in.filled_rows() : in.rows();
    live.targets = wanted.targets;
    live.weights = wanted.weights;
    live.dx = in.rows_of(whole.dx);
    r.kernels().linear_softmax_loss(live);
  });
  r.set_derivative(totals, [&r, shares](const Tensor& factor) {
    for (const auto& [var, share] : shares) hand_on(r, var, share, factor);
  });
}

}  // namespace

Var ops::classes_for(Recorder& r, const Var& logits, const Var& targets,
                     std::string_view operation) {
  require(is_float(logits) && is_filled(logits) && is_ids(targets) &&
              r.node(logits).value.rows() == targets.shape().elements(),
          fmt::format("{}: needs logits [..., classes] and an i32 target for each row", operation),
          {logits, targets});
  r.limit_ids(targets, {.end = logits.shape().back(), .may_be_negative = true});
  const int last = logits.shape().rank() - 1;
  const Shape rows = last == 0 ? Shape{1} : logits.shape().without_axis(last);
  return rows == targets.shape() ? targets : r.tape().reshape(targets, rows);
}

Loss Tape::cross_entropy(const Var& logits, const Var& targets, const Var& weights) {
  Recorder& r = recorder_;
  constexpr const char* kName = "cross_entropy";
  const Var classes = ops::classes_for(r, logits, targets, kName);
  const int last = logits.shape().rank() - 1;
  Axes axes = ops::merged(r, ops::without_axis(ops::mixing(r, logits, last, kName), last),
                          r.axes(classes), kName);
  Var counts;
  if (weights) {
    counts = ops::lined_up(r, weights, classes, kName);
    axes = ops::merged(r, axes, r.axes(counts), kName);
    counts = ops::broadcast(r, counts, classes.shape(), axes, classes);
  }
  const RowTargets wanted{marked_targets(r, classes, axes), r.value_if(counts)};
  // A second loss shares the logits, which is less work than making them again.
  if (std::exchange(r.node(logits).has_loss, true)) r.value(logits);
  const auto emit_loss = [&r, logits, wanted](const Var& totals) {
    if (const Node& made = r.node(logits); made.deferred && made.origin.op == Op::linear) {
      emit_loss_of_layer(r, made.origin, wanted, totals);
    } else {
      emit_loss_of_logits(r, logits, wanted, totals);
    }
  };
  return Loss(
      r.deferred_output({2}, {}, {.op = Op::opaque, .inputs = {logits}, .name = kName}, emit_loss));
}

}  // namespace cairnn
