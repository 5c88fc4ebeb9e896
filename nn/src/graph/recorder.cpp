#include "graph/recorder.h"

#include <fmt/core.h>

#include <algorithm>

#include "cairnn/core/error.h"
#include "graph/mix.h"

namespace cairnn {
namespace {

// Below this, a message's latency costs more than its overlap gains.
constexpr std::int64_t kSmallestAnnouncedElements = 1 << 18;
constexpr int kNeverRead = -1;
constexpr int kAnnounced = -2;

}  // namespace

Recorder::Recorder(Device& device, const Layout& layout, const Weights& weights,
                   RecorderOptions options)
    : device_(device),
      layout_(layout),
      weights_(weights),
      options_(std::move(options)),
      carried_(device, {layout.carried_per_stream() * options_.streams}),
      batch_count_(device, {1}, DType::i32),
      packing_(device),
      program_(device) {}

Var Recorder::input(const Shape& shape, DType dtype) {
  return add_node({.value = scratch(shape, dtype)});
}

void Recorder::finish(const Loss& loss, const Tensor& totals) {
  emit([this, batch = value(loss.totals_), totals] {
    kernels().binary(Binary::add, totals, batch, totals);
  });
  if (!metric_terms_.empty()) metric_totals_ = scratch({std::ssize(metric_terms_)});
  for (std::int64_t i = 0; i < std::ssize(metric_terms_); ++i) {
    const Tensor column = metric_terms_[i].view(0, {metric_terms_[i].elements(), 1});
    // A bias's gradient is the sum of a column, in fp32 at any precision.
    emit([this, column, total = metric_totals_.view(i, {1})] {
      kernels().linear_backward(column, column.view(0, {1, 1}), column, {}, {}, total);
    });
  }
  if (training()) derive_backward(loss.totals_);
}

void Recorder::run(std::uint32_t batch_count) {
  if (masks_ > 0) {
    device_.compute_stream().upload(batch_count_.tensor().data, &batch_count, sizeof batch_count);
  }
  if (packed_version_ != weights_.version) {
    packing_.run();
    packed_version_ = weights_.version;
  }
  program_.run();
}

const Tensor& Recorder::value(const Var& var) const { return node(var).value; }

void Recorder::zero_carried() { device_.compute_stream().zero(carried().data, carried().bytes()); }

Var Recorder::parameter(const Parameter& parameter) {
  return add_node({.value = layout_.view(weights_.values.tensor(), parameter),
                   .gradient = training() ? layout_.view(options_.gradients, parameter) : Tensor{},
                   .needs_gradient = training(),
                   .parameter = &parameter});
}

void Recorder::limit_ids(const Var& ids, std::int64_t count, bool may_be_negative) {
  const auto [least, end] = node(ids).ids;
  nodes_[ids.index_].ids = {may_be_negative ? least : 0, std::min(end, count)};
}

void Recorder::require_known_ids(const Var& input, const std::int32_t* host_ids) const {
  const auto [least, end] = node(input).ids;
  for (const std::int32_t id : std::span(host_ids, input.shape().elements())) {
    if (id >= least && id < end) continue;
    throw InputError(fmt::format("{} has the id {}, but the model knows only 0 to {}",
                                 least < 0 ? "a target" : "an input", id, end - 1));
  }
}

void Recorder::add_metric(const std::string& name, const Var& weighted_values, const Var& weights) {
  const Tensor counted = weights ? value(weights) : scratch(weighted_values.shape());
  if (!weights) {
    const std::vector<float> ones(counted.elements(), 1);
    device_.compute_stream().upload(counted.data, ones.data(), counted.bytes());
  }
  metric_names_.push_back(name);
  metric_terms_.insert(metric_terms_.end(), {value(weighted_values), counted});
}

Tensor Recorder::claim_state(const CarriedState& state, std::int64_t first_layer,
                             std::int64_t layers) {
  for (std::int64_t layer = first_layer; layer < first_layer + layers; ++layer) {
    if (!claimed_states_.emplace(&state, layer).second) {
      throw InputError("rnn: state '" + state.name +
                       "' is used twice in one forward pass; give each use a layer of its own");
    }
  }
  const std::int64_t streams = options_.streams;
  return layout_.view(carried(), state, streams)
      .view(first_layer * streams * state.width, {layers, streams, state.width});
}

DropoutMask Recorder::next_mask(double rate, std::int64_t first_stream) {
  return {.rate = static_cast<float>(rate),
          .key = mix(mix(options_.seed, 0), masks_++),
          .first_stream = static_cast<std::uint32_t>(first_stream),
          .batch_count = batch_count_.tensor().as<std::uint32_t>()};
}

std::unique_ptr<RnnPlan> Recorder::make_rnn(const RnnSpec& spec) {
  std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
  rnn_plans_.push_back(plan->choice());
  return plan;
}

Tensor Recorder::scratch(const Shape& shape, DType dtype) {
  return arrays_.emplace_back(device_, shape, dtype).tensor();
}

Var Recorder::output(const Shape& shape, std::vector<Var> inputs) {
  std::erase_if(inputs, [](const Var& var) { return !var; });
  const bool needs_gradient =
      std::ranges::any_of(inputs, [&](const Var& var) { return node(var).needs_gradient; });
  return add_node(
      {.value = scratch(shape), .needs_gradient = needs_gradient, .inputs = std::move(inputs)});
}

void Recorder::set_derivative(const Var& output, Derivative derivative) {
  nodes_[output.index_].derivative = std::move(derivative);
}

void Recorder::emit(std::function<void()> work, bool capturable) {
  program_.append(std::move(work), capturable);
}

Tensor Recorder::gradient_to_overwrite(const Var& var) {
  if (!var || !node(var).needs_gradient) return {};
  const Tensor share = scratch(var.shape());
  adopt_gradient(var, share);
  return share;
}

Tensor Recorder::gradient_to_add_to(const Var& var) {
  if (!var || !node(var).needs_gradient) return {};
  if (is_parameter(var)) return node(var).gradient;
  const Tensor share = gradient_to_overwrite(var);
  emit([this, share] { device_.compute_stream().zero(share.data, share.bytes()); });
  return share;
}

void Recorder::adopt_gradient(const Var& var, const Tensor& share) {
  if (!node(var).needs_gradient) return;
  Tensor& gradient = nodes_[var.index_].gradient;
  if (gradient) {
    pending_sums_.emplace_back(gradient, share);
  } else {
    gradient = share;
  }
}

Var Recorder::add_node(Node added) {
  Var var;
  var.index_ = static_cast<int>(nodes_.size());
  var.shape_ = added.value.shape;
  var.dtype_ = added.value.dtype;
  nodes_.push_back(std::move(added));
  return var;
}

const Recorder::Node& Recorder::node(const Var& var) const {
  if (!var || var.index_ >= std::ssize(nodes_) || nodes_[var.index_].value.shape != var.shape_) {
    throw InputError("an operation was given a Var that is empty or belongs to another tape");
  }
  return nodes_[var.index_];
}

void Recorder::derive_backward(const Var& loss) {
  std::vector<int> readers = first_readers();
  for (int index = loss.index_; index >= 0; --index) {
    const Node& made = nodes_[index];
    if (!made.derivative || (!made.gradient && index != loss.index_)) continue;
    made.derivative(made.gradient);
    for (const auto& sum : pending_sums_) {
      emit([this, sum] { kernels().binary(Binary::add, sum.first, sum.second, sum.first); });
    }
    pending_sums_.clear();
    announce(readers, index, false);
  }
  announce(readers, 0, true);
}

std::vector<int> Recorder::first_readers() const {
  std::vector<int> readers(layout_.entries().size(), kNeverRead);
  for (int index = static_cast<int>(nodes_.size()) - 1; index >= 0; --index) {
    for (const Var& input : nodes_[index].inputs) {
      const Parameter* read = node(input).parameter;
      if (read != nullptr) readers[&layout_.entry(*read) - layout_.entries().data()] = index;
    }
  }
  return readers;
}

void Recorder::announce(std::vector<int>& first_readers, int derived_down_to, bool last) {
  if (!options_.on_gradients) return;
  const auto& entries = layout_.entries();
  const auto finished = [&](std::size_t i) {
    return first_readers[i] == kNeverRead || first_readers[i] >= derived_down_to;
  };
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
      for (std::size_t i = begin; i < end; ++i) first_readers[i] = kAnnounced;
    }
    begin = end;
  }
}

}  // namespace cairnn
