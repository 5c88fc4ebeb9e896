// The end of a recording: the loss, the metrics, and the backward pass.

#include <fmt/core.h>

#include "graph/recorder.h"
#include "ops/checks.h"

namespace cairnn {
namespace {

// Below this, a message's latency costs more than its overlap gains.
constexpr std::int64_t kSmallestAnnouncedElements = 1 << 18;
constexpr int kAnnounced = -1;

std::string name_of_term(std::size_t index) { return fmt::format("{}_{}", kLoss, index + 1); }

}  // namespace

void Recorder::add_metric(const std::string& name, const Var& totals) {
  require_metric_name(name, metric_names_);
  metric_names_.push_back(name);
  metrics_.push_back(totals);
}

void Recorder::finish(const Loss& loss, const Tensor& totals) {
  const auto emit_sum = [this](const Tensor& sum, const Tensor& part) {
    emit([this, sum, part] { kernels().binary(Binary::add, sum, part, sum); });
  };
  emit_sum(totals, weigh_terms(loss));
  if (!metrics_.empty()) metric_totals_ = scratch({2 * std::ssize(metrics_)});
  for (std::int64_t i = 0; i < std::ssize(metrics_); ++i) {
    emit_sum(metric_totals_.view(2 * i, {2}), value(metrics_[i]));
  }
  if (training()) derive_backward();
}

// The update divides the gradients by one count, N, which for several terms is the sum of theirs.
// So term i's sum enters times w_i N / C_i. Those counts are of all replicas, or the result would
// depend on how the batch is shared out. A term gets its gradient before its value is asked for,
// since deferred work looks at it.
Tensor Recorder::weigh_terms(const Loss& loss) {
  const std::int64_t count = std::ssize(loss.terms_);
  if (count == 1 && loss.terms_[0].weight == 1) {
    constexpr std::array<float, 2> kSeed{1, 0};
    Node& only = node(loss.terms_[0].totals);
    only.gradient = unit_seed_ = upload({2}, DType::f32, kSeed.data());
    has_released_loss_ = only.origin.name == "cross_entropy" && !options_.may_be_short;
    return value(loss.terms_[0].totals);
  }
  std::vector<float> weights;
  const Tensor terms = scratch({count, 2}), seeds = scratch({count, 2});
  for (const Loss::Term& term : loss.terms_) {
    const std::int64_t offset = 2 * std::ssize(weights);
    if (count > 1) add_metric(name_of_term(weights.size()), term.totals);
    if (count > 1) term_weights_.push_back(term.weight);
    weights.push_back(static_cast<float>(term.weight));
    node(term.totals).gradient = seeds.view(offset, {2});
    emit([this, from = value(term.totals), to = terms.view(offset, {2})] {
      device_.compute_stream().copy(to.data, from.data, to.bytes());
    });
  }
  const View sums{terms.as(), {count, 1, 1, 1}, {2}}, counts{terms.as() + 1, {count, 1, 1, 1}, {2}};
  const View factors{seeds.as(), {count, 1, 1, 1}, {2}};
  const Tensor shared = scratch({count}), totals = scratch({2});
  const View all = View::of(shared), sum{totals.as()}, total_count{totals.as() + 1};
  emit([this, counts, all] { strided().map(Map::copy, 0, counts, {}, all); });
  if (options_.sum_over_replicas)
    emit([this, shared] { options_.sum_over_replicas(shared); }, false);
  emit([=, this, each = View::of(upload({count}, DType::f32, weights.data()))] {
    strided().reduce(Reduction::sum, all, total_count);
    strided().map(Map::divide_or_zero, 0, total_count, all, factors);
    strided().map(Map::multiply, 0, factors, each, factors);
    strided().map(Map::multiply, 0, sums, factors, sums);
    strided().reduce(Reduction::sum, sums, sum);
    strided().reduce(Reduction::sum, counts, total_count);
  });
  return totals;
}

void Recorder::combine_loss_terms(Metrics& metrics) const {
  if (term_weights_.empty()) return;
  Mean& loss = metrics.at(kLoss);
  loss.sum = 0;
  for (std::size_t i = 0; i < term_weights_.size(); ++i) {
    const Mean& term = metrics.at(name_of_term(i));
    if (term.count != 0) loss.sum += term_weights_[i] * term.value() * loss.count;
  }
}

Tensor Recorder::gradient_to_overwrite(const Var& var) {
  if (!needs_gradient(var)) return {};
  const Tensor share = scratch(var.shape());
  adopt_gradient(var, share);
  return share;
}

// Adding in place keeps a loop over a sequence's slices from needing a whole gradient for each.
Tensor Recorder::gradient_to_add_to(const Var& var) {
  if (!needs_gradient(var)) return {};
  if (node(var).gradient && !unwritten_.contains(var.index_)) return node(var).gradient;
  const Tensor share = gradient_to_overwrite(var);
  emit([this, fresh = padded(var).with(share)] {
    device_.compute_stream().zero(fresh.tensor.data, fresh.rows().bytes());
  });
  return share;
}

void Recorder::adopt_gradient(const Var& var, const Tensor& share) {
  if (!needs_gradient(var)) return;
  const Tensor shaped = share.view(0, var.shape());
  if (node(var).gradient) {
    pending_sums_.emplace_back(var, shaped);
  } else {
    node(var).gradient = shaped;
    unwritten_.insert(var.index_);
  }
}

// Replicas with unequal shares may record unlike small operations, but must exchange the same
// ranges in the same order. So the ranges follow from the order of parameters and layers alone.
void Recorder::derive_backward() {
  std::vector<int> first_uses = first_parameter_nodes();
  for (int index = static_cast<int>(nodes_.size()) - 1; index >= 0; --index) {
    const Node& made = nodes_[index];
    const Op op = made.origin.op;
    if (op == Op::rnn || op == Op::linear || op == Op::embedding)
      announce(first_uses, index, false);
    // A recurrent call's states follow its y, whose derivative serves all three.
    const auto state_has_gradient = [&](std::size_t at) {
      return at < nodes_.size() && nodes_[at].origin.op == Op::rnn_state && nodes_[at].gradient;
    };
    const bool is_reached =
        made.gradient ||
        (op == Op::rnn && (state_has_gradient(index + 1) || state_has_gradient(index + 2)));
    if (!made.derivative || !made.needs_gradient || !is_reached) continue;
    made.derivative(made.gradient);
    for (const auto& sum : pending_sums_) {
      emit([this, all = padded(sum.first).with(node(sum.first).gradient), share = sum.second] {
        kernels().binary(Binary::add, all.rows(), all.rows_of(share), all.rows());
      });
    }
    pending_sums_.clear();
    unwritten_.clear();
  }
  announce(first_uses, 0, true);
}

std::vector<int> Recorder::first_parameter_nodes() const {
  std::vector<int> first(layout_.entries().size(), static_cast<int>(nodes_.size()));
  for (int index = static_cast<int>(nodes_.size()) - 1; index >= 0; --index) {
    const Parameter* used = nodes_[index].parameter;
    if (used != nullptr) first[&layout_.entry(*used) - layout_.entries().data()] = index;
  }
  return first;
}

void Recorder::announce(std::vector<int>& first_uses, int derived_down_to, bool last) {
  if (!options_.on_gradients) return;
  const auto& entries = layout_.entries();
  const auto finished = [&](std::size_t i) { return first_uses[i] >= derived_down_to; };
  for (std::size_t begin = 0; begin < entries.size(); ++begin) {
    if (!finished(begin)) continue;
    std::size_t end = begin + 1;
    while (end < entries.size() && finished(end)) ++end;
    const std::int64_t offset = entries[begin].offset;
    // What follows the last parameter, such as a step's tally, goes with it.
    const std::int64_t limit =
        end == entries.size() ? options_.gradients.elements() : entries[end].offset;
    if (last || limit - offset >= kSmallestAnnouncedElements) {
      const Tensor range = options_.gradients.view(offset, {limit - offset});
      emit([this, range] { options_.on_gradients(range); }, false);
      for (std::size_t i = begin; i < end; ++i) first_uses[i] = kAnnounced;
    }
    begin = end;
  }
}

}  // namespace cairnn
