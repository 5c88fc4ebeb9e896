// Losses and metrics. Each ends in its totals [2]: a sum and the count that it is divided by, once
// both have been added up over batches and replicas.

#include <fmt/core.h>

#include <cmath>

#include "ops/ops.h"

namespace cairnn {
namespace {

/// The number of the batch's streams that have an example, as [1].
Var present_count(Recorder& r) {
  Tape tape = r.tape();
  if (!r.options().may_be_short) return tape.constant(static_cast<double>(r.options().streams));
  return tape.to_float(r.output_in(r.present_streams(), {}, {.op = Op::opaque, .name = "loss"}));
}

Var totals_of(Recorder& r, const Var& values, const Var& weights, std::string_view operation) {
  require(is_float(values) && is_filled(values), fmt::format("{}: needs f32 values", operation),
          {values});
  Tape tape = r.tape();
  Var summed = values, counted;
  if (weights) {
    counted = ops::lined_up(r, weights, values, operation);
    summed = tape.multiply(ops::map(r, Map::keep, values, counted, operation), counted);
    counted = tape.multiply(ops::valid_ones(r, summed), tape.abs(counted));
  } else {
    counted = ops::valid_ones(r, values);
  }
  const std::int64_t copies = summed.shape().elements() / counted.shape().elements();
  const Var totals = tape.concat(
      {ops::total(r, summed), tape.scale(ops::total(r, counted), static_cast<double>(copies))});
  if (values.shape().elements() > 1) return totals;
  // The seed of a loss's gradient must not be overwritten, and a concatenation only reads it.
  const Var present = present_count(r);
  return tape.concat({tape.multiply(ops::map(r, Map::keep, totals, present, operation), present)});
}

/// f32 targets in the shape of the predictions. One of the two may have a last axis of size 1 more.
Var targets_for(Recorder& r, const Var& predictions, const Var& targets,
                std::string_view operation) {
  Tape tape = r.tape();
  const auto has_one_more = [](const Var& more, const Var& less) {
    return more.shape().rank() > 1 && more.shape().back() == 1 &&
           more.shape().without_axis(more.shape().rank() - 1) == less.shape();
  };
  const std::string expectation =
      fmt::format("{}: needs f32 predictions and targets of one shape", operation);
  require(is_float(predictions) && is_filled(targets), expectation, {predictions, targets});
  const Var wanted = tape.to_float(targets);
  if (has_one_more(predictions, wanted)) return tape.unsqueeze(wanted, -1);
  if (has_one_more(wanted, predictions)) return ops::squeeze(r, wanted, wanted.shape().rank() - 1);
  require(wanted.shape() == predictions.shape(), expectation, {predictions, targets});
  return wanted;
}

/// Zero where the weight is, so that no NaN there reaches a slope.
Var where_weighted(Recorder& r, const Var& x, const Var& weights, std::string_view operation) {
  return weights ? ops::map(r, Map::keep, x, ops::lined_up(r, weights, x, operation), operation)
                 : x;
}

Var errors_of(Recorder& r, const Var& predictions, const Var& targets, const Var& weights,
              std::string_view operation) {
  const Var wanted = targets_for(r, predictions, targets, operation);
  return where_weighted(r, ops::map(r, Map::subtract, predictions, wanted, operation), weights,
                        operation);
}

/// [streams]: minus the logarithm of each sequence's probability.
Var ctc_losses(Recorder& r, const Var& logits, const Var& labels, const CtcOptions& options) {
  const Shape& shape = logits.shape();
  const Var losses =
      r.output({shape[1]}, {0, r.axes(logits).may_be_absent || r.axes(labels).may_be_absent},
               {.op = Op::opaque, .inputs = {logits}, .name = "ctc"});
  const CtcProblem problem{
      .logits = r.value(logits),
      .labels = r.value(labels),
      .steps = r.value_if(r.axes(logits).lengths[0]),
      .label_counts = r.value_if(r.axes(labels).lengths[0]),
      .blank = options.blank,
      .losses = r.value(losses),
      .dlogits = r.needs_gradient(logits) ? r.scratch(shape) : Tensor{},
      .work = r.scratch({shape[1], shape[0] + 2, 2 * labels.shape()[0] + 1, 2})};
  r.emit([&k = r.strided(), problem, zeroes = options.zero_infinity] {
    k.ctc(problem);
    if (!zeroes) return;
    const View each = View::of(problem.losses);
    k.map(Map::scale, -1, each, {}, each);
    k.map(Map::replace_lowest, 0, each, {}, each);
    k.map(Map::scale, -1, each, {}, each);
  });
  r.set_derivative(losses, [&r, logits, losses, problem](const Tensor& dy) {
    r.emit([each = r.padded(losses).with(dy)] { each.filled_whole(); });
    ops::scale_and_adopt(r, logits, problem.dlogits, View::of(dy.view(0, {1, dy.elements()})));
  });
  return losses;
}

}  // namespace

void ops::scale_and_adopt(Recorder& r, const Var& x, const Tensor& dx, const View& factors) {
  r.emit([&r, factors, all = r.padded(x).with(dx)] {
    const View box = all.box();
    r.strided().map(Map::multiply, 0, box, factors, box);
  });
  r.adopt_gradient(x, dx);
}

Loss operator+(Loss a, const Loss& b) {
  for (const Loss::Term& term : b.terms_) {
    const auto same =
        std::ranges::find(a.terms_, Recorder::index_of(term.totals),
                          [](const Loss::Term& each) { return Recorder::index_of(each.totals); });
    if (same == a.terms_.end()) {
      a.terms_.push_back(term);
    } else {
      same->weight += term.weight;
    }
  }
  return a;
}

Loss operator*(double weight, Loss loss) {
  if (!std::isfinite(weight)) throw InputError("a loss's weight must be finite");
  for (Loss::Term& term : loss.terms_) term.weight *= weight;
  return loss;
}

Loss Tape::mean_loss(const Var& values, const Var& weights) {
  return Loss(totals_of(recorder_, values, weights, "mean_loss"));
}

Loss Tape::squared_error(const Var& predictions, const Var& targets, const Var& weights) {
  const Var errors = errors_of(recorder_, predictions, targets, weights, "squared_error");
  return mean_loss(multiply(errors, errors), weights);
}

Loss Tape::absolute_error(const Var& predictions, const Var& targets, const Var& weights) {
  return mean_loss(abs(errors_of(recorder_, predictions, targets, weights, "absolute_error")),
                   weights);
}

Loss Tape::huber_error(const Var& predictions, const Var& targets, double delta,
                       const Var& weights) {
  if (!(delta > 0)) throw InputError("huber_error: delta must be above 0");
  const Var errors = errors_of(recorder_, predictions, targets, weights, "huber_error");
  return mean_loss(ops::map(recorder_, Map::huber, errors, static_cast<float>(delta)), weights);
}

Loss Tape::binary_cross_entropy(const Var& logits, const Var& targets, const Var& weights) {
  Recorder& r = recorder_;
  constexpr std::string_view kName = "binary_cross_entropy";
  const Var wanted = where_weighted(r, targets_for(r, logits, targets, kName), weights, kName);
  const Var scores = where_weighted(r, logits, weights, kName);
  return mean_loss(subtract(ops::map(r, Map::softplus, scores),
                            ops::map(r, Map::multiply, scores, wanted, kName)),
                   weights);
}

Loss Tape::ctc(const Var& logits, const Var& labels, const CtcOptions& options) {
  Recorder& r = recorder_;
  const std::int64_t streams = r.options().streams;
  const auto has_streams = [&](const Var& var, int rank) {
    return var.shape().rank() == rank && var.shape()[1] == streams && is_filled(var) &&
           (streams == 1 || r.axes(var).stream_axis == 1 || !r.axes(var).has_padding());
  };
  require(is_float(logits) && is_ids(labels) && has_streams(logits, 3) && has_streams(labels, 2) &&
              options.blank >= 0 && options.blank < logits.shape().back(),
          "ctc: needs logits [steps, streams, classes], of which the blank is one, and i32 labels "
          "[count, streams]",
          {logits, labels});
  ops::row_axes(r, logits, "ctc");
  r.limit_ids(labels, {.end = logits.shape().back(), .blank = options.blank});
  const Var counts = to_float(lengths(labels));
  return mean_loss(divide(ctc_losses(r, logits, labels, options), where(counts, counts, 1)),
                   options.weights);
}

void Tape::metric(const std::string& name, const Var& values, const Var& weights) {
  recorder_.add_metric(name, totals_of(recorder_, values, weights, "metric"));
}

void Tape::metric(const std::string& name, const Loss& loss) {
  if (loss.terms_.size() != 1 || loss.terms_[0].weight != 1) {
    throw InputError("metric: '" + name +
                     "' is a weighted sum; report its terms, and derive it from them");
  }
  recorder_.add_metric(name, loss.terms_[0].totals);
}

void Tape::accuracy(const std::string& name, const Var& logits, const Var& targets,
                    const Var& weights) {
  Recorder& r = recorder_;
  const Var wanted = to_float(ops::classes_for(r, logits, targets, "accuracy"));
  Var counted = ops::map(r, Map::not_negative, wanted);
  if (weights) counted = multiply(counted, ops::lined_up(r, weights, counted, "accuracy"));
  metric(name, ops::map(r, Map::equal, to_float(argmax(logits)), wanted, "accuracy"), counted);
}

}  // namespace cairnn
