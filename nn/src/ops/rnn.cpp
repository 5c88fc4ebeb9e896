#include "ops/rnn.h"

#include <fmt/core.h>

#include <algorithm>

#include "ops/ops.h"

namespace cairnn {
namespace {

constexpr std::array kStateVars{&RecurrentState::h, &RecurrentState::c};
constexpr std::array kStateTensors{&RnnState::h, &RnnState::c};

RnnSpec completed_spec(Recorder& r, const RnnUse& use) {
  const Var& x = use.x;
  const std::int64_t streams = r.options().streams;
  const std::string expectation =
      "rnn: needs f32 [steps, streams, features] or i32 ids [steps, streams]";
  require(is_filled(x) && x.shape().rank() == (is_ids(x) ? 2 : 3), expectation, {x});
  const Axes& axes = r.axes(x);
  if (axes.has_padding() || use.carried[0] != nullptr) {
    require(x.shape()[1] == streams && !axes.lengths[1] && !axes.lengths[2] &&
                (axes.stream_axis == 1 || streams == 1 || !axes.has_padding()),
            expectation, {x});
  }
  const Var& resets = use.inputs.resets;
  require(!resets || (is_ids(resets) && resets.shape() == Shape{x.shape()[0], x.shape()[1]}),
          "rnn: needs i32 resets [steps, streams] for its input", {x, resets});
  RnnSpec spec = use.spec;
  if (!is_ids(x)) spec.input_size = x.shape().back();
  spec.layers = std::ssize(use.weights) / spec.directions();
  spec.steps = x.shape()[0];
  spec.streams = x.shape()[1];
  spec.one_hot = is_ids(x);
  spec.training = r.training();
  spec.ragged = axes.lengths[0] || (resets && r.axes(resets).lengths[0]);
  spec.resets = static_cast<bool>(resets);
  return spec;
}

void check_weights(const RnnUse& use) {
  for (std::int64_t index = 0; index < std::ssize(use.weights); ++index) {
    const RnnSpec layer = use.spec.layer(index / use.spec.directions());
    const auto& given = use.weights[index];
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      if (given[which].shape() == layer.weight_shape(which)) continue;
      if (layer.is_bias(which) && !given[which]) continue;
      require(
          false,
          fmt::format(
              "rnn: an input of {} features needs the weights {} and {} and two biases {}{}",
              layer.input_size, layer.weight_shape(kWeightIh).to_string(),
              layer.weight_shape(kWeightHh).to_string(), layer.weight_shape(kBiasIh).to_string(),
              which < kFirstCellVector ? "" : ", and this cell the gains that Recurrent makes"),
          {given[kWeightIh], given[kWeightHh], given[kBiasIh], given[kBiasHh]});
    }
  }
}

Shape state_shape(const RnnSpec& spec, int part) {
  return {spec.layers * spec.directions(), spec.streams,
          part == 0 ? spec.width() : spec.hidden_size};
}

/// Gives the initial state all streams, and all inputs the same padding. Returns y's axes.
Axes line_up_inputs(Recorder& r, RnnUse& use) {
  Axes axes = r.axes(use.x);
  if (axes.stream_axis != 1) axes.stream_axis = use.spec.streams == r.options().streams ? 1 : -1;
  if (use.inputs.resets) axes = ops::merged(r, axes, r.axes(use.inputs.resets), "rnn");
  for (int part = 0; part < 2; ++part) {
    const Var& state = use.inputs.initial.*kStateVars[part];
    if (!state) continue;
    const Shape shape = state_shape(use.spec, part);
    require(is_float(state) && (state.shape() == shape || state.shape() == shape.with_size(1, 1)) &&
                !r.axes(state).has_lengths() &&
                (part == 0 || describe(use.spec.cell).has_cell_state),
            fmt::format("rnn: needs an initial h {}, and for an LSTM alone a c {}",
                        state_shape(use.spec, 0).to_string(), state_shape(use.spec, 1).to_string()),
            {use.inputs.initial.h, use.inputs.initial.c});
    axes = ops::merged(r, axes, r.axes(state), "rnn");
  }
  use.x = ops::repad(r, use.x, axes);
  for (int part = 0; part < 2; ++part) {
    Var& state = use.inputs.initial.*kStateVars[part];
    if (state)
      state = ops::broadcast(r, state, state_shape(use.spec, part),
                             {axes.stream_axis, axes.may_be_absent}, use.x);
  }
  return axes;
}

/// Calls of one layer on one shape share a plan, so a loop over steps packs the weights once.
RnnPlan& plan_for(Recorder& r, const RnnUse& use) {
  const RnnSpec& spec = use.spec;
  Recorder::Key key{static_cast<int>(spec.cell), spec.steps,  spec.streams, spec.one_hot,
                    spec.bidirectional,          spec.ragged, spec.resets};
  std::vector<RnnWeights> weights(use.weights.size());
  bool are_parameters = true;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      const Var& var = use.weights[i][which];
      weights[i][which] = r.value_if(var);
      key.push_back(reinterpret_cast<std::intptr_t>(weights[i][which].data));
      are_parameters = are_parameters && (!var || r.is_parameter(var));
    }
  }
  RnnPlan*& plan = r.shared_plans()[key];
  if (plan != nullptr && spec.dropout.empty()) return *plan;
  RnnPlan& made = r.make_rnn(spec);
  if (spec.dropout.empty()) plan = &made;
  const auto pack = [&made, weights] { made.set_weights(weights); };
  // Computed weights, such as dropped ones, change with every batch.
  are_parameters ? r.emit_packing(pack) : r.emit(pack);
  return made;
}

/// A call on a tape. A plan knows of lengths but not of absent streams, so those are zeroed.
struct RecordedCall {
  RnnCall whole;
  Padded sequences, states;

  Tensor cut(const Tensor& tensor) const { return sequences.rows_of(tensor); }
  void clear_absent(const Tensor& sequence, const RnnState& state) const {
    if (sequences.padding.streams == nullptr) return;
    if (sequence) states.filled(View::of(cut(sequence)));
    for (const Tensor& part : {state.h, state.c}) states.filled(View::of(part));
  }
  RnnCall live() const {
    clear_absent(whole.x, whole.initial);
    return {cut(whole.x), cut(whole.y),  whole.initial,
            whole.last,   whole.lengths, cut(whole.resets)};
  }
};

void derive_rnn(Recorder& r, const RnnUse& use, RnnPass& pass, const RecordedCall& call,
                const RecurrentState& last, const Tensor& dy) {
  std::vector<RnnWeights> of_weights(use.weights.size());
  for (std::size_t i = 0; i < of_weights.size(); ++i) {
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      of_weights[i][which] = r.gradient_to_add_to(use.weights[i][which]);
    }
  }
  RnnGradients gradients{.y = dy, .x = r.gradient_to_overwrite(use.x)};
  for (int part = 0; part < 2; ++part) {
    gradients.initial.*kStateTensors[part] =
        r.gradient_to_overwrite(use.inputs.initial.*kStateVars[part]);
    if (const Var& state = last.*kStateVars[part])
      gradients.last.*kStateTensors[part] = r.node(state).gradient;
  }
  r.emit([&pass, call, gradients, of_weights] {
    call.clear_absent(gradients.y, gradients.last);
    pass.backward(call.live(), {call.cut(gradients.y), call.cut(gradients.x), gradients.initial,
                                gradients.last, of_weights});
  });
}

}  // namespace

RecurrentOutputs record_rnn(Recorder& recorder, RnnUse use) {
  Recorder& r = recorder;
  const RnnSpec spec = use.spec = completed_spec(r, use);
  check_weights(use);
  if (spec.one_hot) r.limit_ids(use.x, {spec.input_size});
  const Axes axes = line_up_inputs(r, use), state_axes{axes.stream_axis, axes.may_be_absent};
  RnnPass& pass = r.make_pass(plan_for(r, use));

  const auto shared = std::make_shared<const RnnUse>(use);
  Origin origin{.op = Op::rnn,
                .inputs = {use.x, use.inputs.initial.h, use.inputs.initial.c, use.inputs.resets},
                .rnn = shared};
  for (const auto& layer : use.weights)
    origin.inputs.insert(origin.inputs.end(), layer.begin(), layer.end());
  RecurrentOutputs outputs{r.output({spec.steps, spec.streams, spec.directions() * spec.width()},
                                    axes, std::move(origin))};
  RnnCall whole{.x = r.value(use.x),
                .y = r.value(outputs.y),
                .lengths = r.value_if(axes.lengths[0]),
                .resets = r.value_if(use.inputs.resets)};
  for (int part = 0; part < (describe(spec.cell).has_cell_state ? 2 : 1); ++part) {
    const CarriedState* carried = use.carried[part];
    const Var& given = use.inputs.initial.*kStateVars[part];
    const Tensor last = carried != nullptr ? r.claim_state(*carried, use.first_layer, spec.layers)
                                           : r.scratch(state_shape(spec, part));
    whole.initial.*kStateTensors[part] = carried != nullptr && !given ? last : r.value_if(given);
    whole.last.*kStateTensors[part] = last;
    outputs.last.*kStateVars[part] =
        r.output_in(last, state_axes, {Op::rnn_state, {outputs.y}, {part}});
  }
  const RecordedCall call{whole, r.padded(outputs.y), r.padded(outputs.last.h)};
  r.emit([&pass, call] { pass.forward(call.live()); });
  r.set_derivative(outputs.y, [&r, shared, &pass, call, last = outputs.last](const Tensor& dy) {
    derive_rnn(r, *shared, pass, call, last, dy);
  });
  return outputs;
}

bool runs_layer_by_layer(Recorder& recorder, const RnnUse& use, bool with_dropout) {
  const RnnSpec spec = completed_spec(recorder, use);
  return (with_dropout || recorder.options().on_gradients) &&
         !recorder.kernels().overlaps_layers(spec);
}

Var Tape::rnn(Cell cell, const Var& x, std::span<const RnnLayer> layers, const CarriedState& h,
              const CarriedState* c, std::int64_t first_layer) {
  if (layers.empty() || describe(cell).has_cell_state != (c != nullptr) ||
      (c != nullptr && c->width != h.width)) {
    throw InputError("rnn: needs a layer, and for an LSTM alone a state c as wide as h");
  }
  RnnUse use{
      .spec = {.cell = cell, .input_size = layers[0].weight_ih.shape()[1], .hidden_size = h.width},
      .x = x,
      .carried = {&h, c},
      .first_layer = first_layer};
  for (const RnnLayer& layer : layers) {
    use.weights.push_back({layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh});
  }
  if (layers.size() > 1 && runs_layer_by_layer(recorder_, use, false)) {
    const Var first = rnn(cell, x, layers.first(1), h, c, first_layer);
    return rnn(cell, first, layers.subspan(1), h, c, first_layer + 1);
  }
  return record_rnn(recorder_, std::move(use)).y;
}

}  // namespace cairnn
