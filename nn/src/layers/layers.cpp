#include "cairnn/nn/layers.h"

#include <string>

#include "cairnn/core/cell.h"
#include "ops/tape_rnn.h"

namespace cairnn {

Embedding::Embedding(std::int64_t count, std::int64_t width)
    : weight_(add_parameter("weight", {count, width}, Init::glorot_uniform)) {}

Var Embedding::operator()(Tape& tape, const Var& ids) const {
  return tape.embedding(tape.parameter(weight_), ids);
}

Linear::Linear(std::int64_t inputs, std::int64_t outputs)
    : weight_(add_parameter("weight", {outputs, inputs}, Init::glorot_uniform)),
      bias_(add_parameter("bias", {outputs}, Init::zeros)) {}

Var Linear::operator()(Tape& tape, const Var& x) const {
  return tape.linear(x, tape.parameter(weight_), tape.parameter(bias_));
}

Rnn::Rnn(const RnnOptions& options)
    : options_(options), h_(add_state("h", options.layers, options.hidden_size)) {
  const std::int64_t hidden = options.hidden_size;
  if (describe(options.cell).has_cell_state) c_ = &add_state("c", options.layers, hidden);
  const std::int64_t rows = describe(options.cell).gates * hidden;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    const std::string suffix = "_l" + std::to_string(layer);
    const std::int64_t inputs = layer == 0 ? options.input_size : hidden;
    layers_.push_back({&add_parameter("weight_ih" + suffix, {rows, inputs}, Init::glorot_uniform),
                       &add_parameter("weight_hh" + suffix, {rows, hidden}, Init::glorot_uniform),
                       &add_parameter("bias_ih" + suffix, {rows}, Init::zeros),
                       &add_parameter("bias_hh" + suffix, {rows}, Init::zeros)});
  }
}

Var Rnn::operator()(Tape& tape, const Var& x) const {
  const auto weights_of = [&](const std::array<const Parameter*, 4>& layer) {
    return Tape::RnnLayer{tape.parameter(*layer[0]),
                          tape.weight_dropout(tape.parameter(*layer[1]), options_.weight_dropout),
                          tape.parameter(*layer[2]), tape.parameter(*layer[3])};
  };
  if (!tape.training() || options_.dropout == 0) {
    std::vector<Tape::RnnLayer> stack;
    stack.reserve(layers_.size());
    for (const auto& layer : layers_) stack.push_back(weights_of(layer));
    return tape.rnn(options_.cell, x, stack, h_, c_);
  }
  // Masks are drawn in one order however the stack is cut, so that they agree across devices.
  Recorder& recorder = Recorder::of(tape);
  const std::int64_t depth =
      runs_layer_by_layer(recorder, options_.cell, true) ? 1 : options_.layers;
  Var y = x;
  for (std::int64_t first = 0; first < options_.layers; first += depth) {
    std::vector<Tape::RnnLayer> stack{weights_of(layers_[first])};
    std::vector<DropoutMask> between;
    for (std::int64_t index = first + 1; index < first + depth; ++index) {
      between.push_back(recorder.next_mask(options_.dropout, recorder.options().first_stream));
      stack.push_back(weights_of(layers_[index]));
    }
    y = record_rnn_stack(recorder, options_.cell, y, stack, h_, c_, first, std::move(between));
    y = tape.dropout(y, options_.dropout);
  }
  return y;
}

}  // namespace cairnn
