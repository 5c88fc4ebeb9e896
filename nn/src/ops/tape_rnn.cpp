#include "ops/tape_rnn.h"

#include <algorithm>

#include "cairnn/core/cell.h"
#include "cairnn/core/rnn_plan.h"
#include "ops/checks.h"

namespace cairnn {
namespace {

void check_rnn_layers(const RnnSpec& spec, std::span<const Tape::RnnLayer> layers) {
  const std::int64_t rows = describe(spec.cell).gates * spec.hidden_size;
  std::int64_t inputs = spec.input_size;
  for (const Tape::RnnLayer& layer : layers) {
    require(layer.weight_ih.shape() == Shape{rows, inputs} &&
                layer.weight_hh.shape() == Shape{rows, spec.hidden_size} &&
                layer.bias_ih.shape() == Shape{rows} && layer.bias_hh.shape() == Shape{rows},
            "rnn: an input of " + std::to_string(inputs) + " features needs the weights " +
                Shape{rows, inputs}.to_string() + " and " +
                Shape{rows, spec.hidden_size}.to_string() + " and two biases " +
                Shape{rows}.to_string(),
            {layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh});
    inputs = spec.hidden_size;
  }
}

Var record_rnn(Recorder& r, const RnnSpec& spec, const Var& x,
               const std::vector<Tape::RnnLayer>& layers, const RnnState& state) {
  std::vector<Var> inputs;
  std::vector<RnnWeights> weights;
  for (const Tape::RnnLayer& layer : layers) {
    inputs.insert(inputs.end(), {layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh});
    weights.push_back({r.value(layer.weight_ih), r.value(layer.weight_hh), r.value(layer.bias_ih),
                       r.value(layer.bias_hh)});
  }
  const std::shared_ptr<RnnPlan> plan = r.make_rnn(spec);
  const auto pack = [plan, weights] { plan->set_weights(weights); };
  // Computed weights, such as dropped ones, change with every batch.
  if (std::ranges::all_of(inputs, [&](const Var& var) { return r.is_parameter(var); })) {
    r.emit_packing(pack);
  } else {
    r.emit(pack);
  }

  inputs.push_back(x);
  const Var y = r.output({spec.steps, spec.streams, spec.hidden_size}, inputs);
  const Tensor in = r.value(x);
  const Tensor out = r.value(y);
  r.emit([plan, in, state, out] { plan->forward(in, state, out); });
  r.set_derivative(y, [&r, plan, x, layers, in, out](const Tensor& dy) {
    std::vector<RnnWeights> gradients;
    gradients.reserve(layers.size());
    for (const Tape::RnnLayer& layer : layers) {
      gradients.push_back(
          {r.gradient_to_add_to(layer.weight_ih), r.gradient_to_add_to(layer.weight_hh),
           r.gradient_to_add_to(layer.bias_ih), r.gradient_to_add_to(layer.bias_hh)});
    }
    r.emit([plan, in, out, dy, dx = r.gradient_to_overwrite(x), gradients] {
      plan->backward(in, out, dy, dx, gradients);
    });
  });
  return y;
}

}  // namespace

Var record_rnn_stack(Recorder& recorder, Cell cell, const Var& x,
                     std::span<const Tape::RnnLayer> layers, const CarriedState& h,
                     const CarriedState* c, std::int64_t first_layer,
                     std::vector<DropoutMask> dropout) {
  const std::int64_t streams = recorder.options().streams;
  require(x && x.shape().rank() == (is_ids(x) ? 2 : 3) && x.shape()[1] == streams,
          "rnn: needs f32 [steps, streams, features] or i32 ids [steps, streams]", {x});
  if (layers.empty() || describe(cell).has_cell_state != (c != nullptr) ||
      (c != nullptr && c->width != h.width)) {
    throw InputError("rnn: needs a layer, and for an LSTM alone a state c as wide as h");
  }
  const RnnSpec spec{.cell = cell,
                     .input_size = is_ids(x) ? layers[0].weight_ih.shape()[1] : x.shape().back(),
                     .hidden_size = h.width,
                     .layers = std::ssize(layers),
                     .steps = x.shape()[0],
                     .streams = streams,
                     .one_hot = is_ids(x),
                     .training = recorder.training(),
                     .dropout = std::move(dropout)};
  check_rnn_layers(spec, layers);
  if (spec.one_hot) recorder.limit_ids(x, spec.input_size);
  const RnnState state{
      recorder.claim_state(h, first_layer, spec.layers),
      c != nullptr ? recorder.claim_state(*c, first_layer, spec.layers) : Tensor{}};
  return record_rnn(recorder, spec, x, {layers.begin(), layers.end()}, state);
}

bool runs_layer_by_layer(Recorder& recorder, Cell cell, bool with_dropout) {
  return (with_dropout || recorder.options().on_gradients) &&
         !recorder.kernels().overlaps_layers(cell);
}

Var Tape::rnn(Cell cell, const Var& x, std::span<const RnnLayer> layers, const CarriedState& h,
              const CarriedState* c, std::int64_t first_layer) {
  if (layers.size() > 1 && runs_layer_by_layer(recorder_, cell, false)) {
    const Var first = rnn(cell, x, layers.first(1), h, c, first_layer);
    return rnn(cell, first, layers.subspan(1), h, c, first_layer + 1);
  }
  return record_rnn_stack(recorder_, cell, x, layers, h, c, first_layer, {});
}

}  // namespace cairnn
