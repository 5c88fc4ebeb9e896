#pragma once

// Connectionist temporal classification (Graves et al., 2006), for both back ends. A sequence's
// states are its labels with a blank before, between and after them. A path stays in its state,
// moves to the next, or jumps a blank that lies between two unlike labels.
//
// All scores are logarithms, in double: a long sequence's are in the thousands, and the gradient is
// the exponential of their differences.

#include <cmath>
#include <cstdint>

#include "cairnn/core/any_device.h"
#include "cairnn/core/strided_kernels.h"

namespace cairnn {

/// A CtcProblem, as the plain values that a GPU's code can read.
struct CtcBatch {
  explicit CtcBatch(const CtcProblem& problem)
      : logits(problem.logits.as()),
        labels(problem.labels.as<std::int32_t>()),
        steps(problem.steps.as<std::int32_t>()),
        label_counts(problem.label_counts.as<std::int32_t>()),
        losses(problem.losses.as()),
        dlogits(problem.dlogits.as()),
        work(problem.work.as<double>()),
        most_steps(problem.logits.shape[0]),
        streams(problem.logits.shape[1]),
        classes(problem.logits.shape[2]),
        most_labels(problem.labels.shape[0]),
        blank(problem.blank) {}

  const float* logits;
  const std::int32_t *labels, *steps, *label_counts;
  float *losses, *dlogits;
  double* work;
  std::int64_t most_steps, streams, classes, most_labels, blank;
};

/// Solves one stream's problem. `workers` share the work: each(n, f) calls f(i) for some of the
/// i < n, and returns once all workers have done theirs. No two of those calls write one place.
class CtcLattice {
 public:
  CAIRNN_ANY_DEVICE CtcLattice(const CtcBatch& batch, std::int64_t stream)
      : batch_(batch),
        stream_(stream),
        steps_(batch.steps != nullptr ? batch.steps[stream] : batch.most_steps),
        states_(
            2 * (batch.label_counts != nullptr ? batch.label_counts[stream] : batch.most_labels) +
            1),
        scores_(batch.work + stream * (batch.most_steps + 2) * (2 * batch.most_labels + 1)) {}

  template <class Each>
  CAIRNN_ANY_DEVICE void solve(const Each& each) const {
    each(steps_, [&](std::int64_t t) { score_step(t); });
    for (std::int64_t t = 1; t < steps_; ++t) {
      each(states_, [&](std::int64_t s) { row(t)[s] += gather(row(t - 1), s, -1); });
    }
    const double total = total_score();
    each(1, [&](std::int64_t) { batch_.losses[stream_] = static_cast<float>(-total); });
    if (batch_.dlogits == nullptr) return;
    // Each row gains the score of all that follows it. Two spare rows take turns to hold that score
    // together with the step's own.
    for (std::int64_t t = steps_ - 1; t >= 0; --t) {
      each(states_, [&](std::int64_t s) {
        const double at_end = s + 2 >= states_ ? 0 : kNever;
        const double rest = t + 1 == steps_ ? at_end : gather(row(steps_ + (t + 1) % 2), s, 1);
        row(t)[s] += rest;
        row(steps_ + t % 2)[s] = rest + logit(t, symbol(s)) - gradient(t, 0);
      });
    }
    each(steps_, [&](std::int64_t t) { write_gradients(t, total); });
  }

 private:
  static constexpr double kNever = -HUGE_VAL;

  CAIRNN_ANY_DEVICE static double add_logs(double a, double b) {
    if (a == kNever || b == kNever) return a == kNever ? b : a;
    return a > b ? a + log1p(exp(b - a)) : b + log1p(exp(a - b));
  }
  CAIRNN_ANY_DEVICE double* row(std::int64_t t) const { return scores_ + t * states_; }
  CAIRNN_ANY_DEVICE std::int64_t symbol(std::int64_t state) const {
    return state % 2 == 0 ? batch_.blank : batch_.labels[state / 2 * batch_.streams + stream_];
  }
  CAIRNN_ANY_DEVICE std::int64_t at(std::int64_t t, std::int64_t k) const {
    return (t * batch_.streams + stream_) * batch_.classes + k;
  }
  CAIRNN_ANY_DEVICE double logit(std::int64_t t, std::int64_t k) const {
    return batch_.logits[at(t, k)];
  }
  CAIRNN_ANY_DEVICE float& gradient(std::int64_t t, std::int64_t k) const {
    return batch_.dlogits[at(t, k)];
  }

  /// Starts a step's row as its own scores. Until the end, the step's first gradient holds the
  /// logarithm of its softmax's sum.
  CAIRNN_ANY_DEVICE void score_step(std::int64_t t) const {
    const float* logits = batch_.logits + at(t, 0);
    float largest = logits[0];
    for (std::int64_t k = 1; k < batch_.classes; ++k) largest = fmaxf(largest, logits[k]);
    double sum = 0;
    for (std::int64_t k = 0; k < batch_.classes; ++k) sum += expf(logits[k] - largest);
    const auto normaliser = static_cast<float>(largest + log(sum));
    if (batch_.dlogits != nullptr) gradient(t, 0) = normaliser;
    for (std::int64_t s = 0; s < states_; ++s) {
      row(t)[s] = t == 0 && s >= 2 ? kNever : logit(t, symbol(s)) - normaliser;
    }
  }

  /// The sum over the states that reach `state`, or that it reaches if `way` is 1.
  CAIRNN_ANY_DEVICE double gather(const double* others, std::int64_t state, int way) const {
    const std::int64_t near = state + way, far = near + way;
    double sum = others[state];
    if (near >= 0 && near < states_) sum = add_logs(sum, others[near]);
    if (far >= 0 && far < states_ && symbol(far) != symbol(state)) sum = add_logs(sum, others[far]);
    return sum;
  }

  CAIRNN_ANY_DEVICE double total_score() const {
    if (steps_ == 0) return states_ == 1 ? 0 : kNever;
    const double* last = row(steps_ - 1);
    return states_ == 1 ? last[0] : add_logs(last[states_ - 1], last[states_ - 2]);
  }

  /// The softmax, less the share of all paths that give each symbol at this step.
  CAIRNN_ANY_DEVICE void write_gradients(std::int64_t t, double total) const {
    const float normaliser = gradient(t, 0);
    for (std::int64_t k = 0; k < batch_.classes; ++k) {
      gradient(t, k) = total == kNever ? 0 : expf(batch_.logits[at(t, k)] - normaliser);
    }
    for (std::int64_t s = 0; s < states_ && total != kNever; ++s) {
      gradient(t, symbol(s)) -= static_cast<float>(exp(row(t)[s] - total));
    }
  }

  const CtcBatch& batch_;
  std::int64_t stream_, steps_, states_;
  double* scores_;
};

}  // namespace cairnn
