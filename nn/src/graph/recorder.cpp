#include "graph/recorder.h"

#include <fmt/core.h>

#include <algorithm>

#include "cairnn/core/error.h"
#include "cairnn/text/printable.h"
#include "graph/mix.h"

namespace cairnn {

Recorder::Recorder(Device& device, const Layout& layout, const Weights& weights,
                   RecorderOptions options)
    : device_(device),
      layout_(layout),
      weights_(weights),
      options_(std::move(options)),
      carried_(device, {layout.carried_per_stream() * options_.streams}),
      batch_count_(device, {1}, DType::i32),
      present_(device, {1}, DType::i32),
      packing_(device),
      program_(device) {}

Var Recorder::input(const std::string& name, const Shape& shape, DType dtype, const Axes& axes) {
  const Var var = output(shape, axes, {.op = Op::input, .name = name}, dtype);
  IdSource whole{var.index_};
  std::ranges::copy(View::of(value(var)).sizes, whole.end.begin());
  node(var).ids.boxes = {whole};
  if (!inputs_.emplace(name, var).second) {
    throw InputError("a batch has two fields named '" + text::printable(name) + "'");
  }
  return var;
}

// Even an absent Var names its tape, which is how a Batch finds the other fields.
Batch Recorder::batch() {
  Var absent;
  absent.recorder_ = this;
  const auto named = [&](const char* name) {
    return inputs_.contains(name) ? inputs_.at(name) : absent;
  };
  return {named("inputs"), named("targets")};
}

Var Recorder::field_of(const Batch& batch, std::string_view name) {
  if (batch.inputs.recorder_ == nullptr) throw InputError("the batch is not that of a tape");
  std::vector<std::string> names;
  for (const auto& [known, var] : batch.inputs.recorder_->inputs_) {
    if (known == name) return var;
    names.push_back(known);
  }
  throw InputError(fmt::format("the batch has no field '{}'; it has {}", text::printable(name),
                               text::some_names(names)));
}

Var Batch::operator[](std::string_view name) const { return Recorder::field_of(*this, name); }

void Recorder::limit_ids(const Var& ids, const IdRange& range) {
  const IdSources& sources = node(ids).ids;
  if (sources.computed_below > range.end) {
    throw InputError(fmt::format("computed ids go up to {}, but the model knows only 0 to {}",
                                 sources.computed_below - 1, range.end - 1));
  }
  for (const IdSource& box : sources.boxes) id_limits_.push_back({box, range});
}

void Recorder::require_known_ids(const std::function<Padded(int)>& on_host) const {
  for (const IdLimit& limit : id_limits_) {
    const IdSource& box = limit.box;
    const Padded host = on_host(box.input);
    if (!host.tensor) continue;
    limit.require_met(host,
                      box.lengths < 0 ? nullptr : on_host(box.lengths).tensor.as<std::int32_t>(),
                      nodes_[box.input].origin.name);
  }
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

void Recorder::zero_carried() { device_.compute_stream().zero(carried().data, carried().bytes()); }

const Node& Recorder::node(const Var& var) const {
  if (!var || var.recorder_ != this || var.index_ >= std::ssize(nodes_) ||
      nodes_[var.index_].value.shape != var.shape_) {
    throw InputError("an operation was given a Var that is empty or belongs to another tape");
  }
  return nodes_[var.index_];
}

const Tensor& Recorder::value(const Var& var) {
  Node& made = node(var);
  if (const Node::Deferred emit_work = std::exchange(made.deferred, {})) {
    made.value = scratch(var.shape());
    emit_work(var);
  }
  return made.value;
}

Padded Recorder::padded(const Tensor& tensor, const Axes& axes) {
  Padding padding{options_.streams > 1 ? axes.stream_axis : -1,
                  axes.may_be_absent ? present_streams().as<std::int32_t>() : nullptr};
  for (int axis = 0; axis < View::kAxes; ++axis) {
    padding.lengths[axis] = value_if(axes.lengths[axis]).as<std::int32_t>();
  }
  return {tensor, padding, options_.streams, device_.is_host(), &strided()};
}

Var Recorder::parameter(const Parameter& parameter) {
  const bool is_trained = training() && !options_.frozen.contains(&parameter);
  return add_node(
      {.value = layout_.view(weights_.values.tensor(), parameter),
       .origin = {Op::parameter},
       .parameter = &parameter,
       .needs_gradient = is_trained,
       .gradient = is_trained ? layout_.view(options_.gradients, parameter) : Tensor{}});
}

Var Recorder::output(const Shape& shape, const Axes& axes, Origin origin, DType dtype) {
  return output_in(scratch(shape, dtype), axes, std::move(origin));
}

Var Recorder::output_in(const Tensor& value, const Axes& axes, Origin origin) {
  const bool needs =
      value.dtype == DType::f32 &&
      std::ranges::any_of(origin.inputs, [&](const Var& var) { return needs_gradient(var); });
  return add_node(
      {.value = value, .axes = axes, .origin = std::move(origin), .needs_gradient = needs});
}

Var Recorder::deferred_output(const Shape& shape, const Axes& axes, Origin origin,
                              Node::Deferred emit_work) {
  const Var var = output_in({.shape = shape}, axes, std::move(origin));
  node(var).deferred = std::move(emit_work);
  return var;
}

void Recorder::set_derivative(const Var& output, Node::Derivative derivative) {
  node(output).derivative = std::move(derivative);
}

Tensor Recorder::scratch(const Shape& shape, DType dtype) {
  return arrays_.emplace_back(device_, shape, dtype).tensor();
}

Tensor Recorder::upload(const Shape& shape, DType dtype, const void* values) {
  const Tensor tensor = scratch(shape, dtype);
  device_.compute_stream().upload(tensor.data, values, tensor.bytes());
  return tensor;
}

void Recorder::emit(std::function<void()> work, bool capturable) {
  program_.append(std::move(work), capturable);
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

DropoutMask Recorder::next_mask(double rate, std::int64_t first_stream, bool locked) {
  return {.rate = static_cast<float>(rate),
          .key = mix(mix(options_.seed, 0), masks_++),
          .first_stream = static_cast<std::uint32_t>(first_stream),
          .batch_count = batch_count_.tensor().as<std::uint32_t>(),
          .locked = locked};
}

RnnPlan& Recorder::make_rnn(const RnnSpec& spec) {
  RnnPlan& plan = *plans_.emplace_back(kernels().make_rnn(spec));
  rnn_plans_.push_back(plan.choice());
  return plan;
}

Var Recorder::add_node(Node added) {
  Var var;
  var.recorder_ = this;
  var.index_ = static_cast<int>(nodes_.size());
  var.shape_ = added.value.shape;
  var.dtype_ = added.value.dtype;
  nodes_.push_back(std::move(added));
  return var;
}

}  // namespace cairnn
