#include <fmt/core.h>

#include <string>

#include "cairnn/nn/layers.h"
#include "ops/checks.h"
#include "ops/rnn.h"

namespace cairnn {
namespace {

constexpr std::array kParts{&RecurrentState::h, &RecurrentState::c};

RnnSpec spec_of(const RecurrentOptions& options) {
  return {.cell = options.cell,
          .input_size = options.input_size,
          .hidden_size = options.hidden_size,
          .layers = options.layers,
          .bidirectional = options.bidirectional,
          .projection_size = options.projection_size};
}

const RecurrentOptions& checked_options(const RecurrentOptions& options) {
  const auto refuse_unless = [](bool holds, const char* rule) {
    if (!holds) throw InputError(std::string("a recurrent layer ") + rule);
  };
  refuse_unless(std::min({options.input_size, options.hidden_size, options.layers}) >= 1,
                "needs an input_size, a hidden_size and layers of at least 1");
  refuse_unless(options.projection_size >= 0 && options.projection_size < options.hidden_size,
                "needs a projection_size below its hidden_size");
  refuse_unless(options.projection_size == 0 || describe(options.cell).has_cell_state,
                "has a projection only if it is an LSTM");
  refuse_unless(!options.bidirectional || options.initial_state != InitialState::carried,
                "cannot carry its state from batch to batch if it is bidirectional");
  refuse_unless(options.dropout >= 0 && options.dropout < 1,
                "needs a dropout of at least 0 and below 1");
  return options;
}

/// A weight's name in torch.nn, and how it starts.
Parameter describe_weight(const RnnSpec& layer, std::size_t which) {
  constexpr std::array kNames{"weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"};
  const Shape shape = layer.weight_shape(which);
  if (which < kFirstCellVector)
    return {kNames.at(which), shape, shape.rank() == 2 ? Init::glorot_uniform : Init::zeros};
  const CellVector& vector = describe(layer.cell).vectors[which - kFirstCellVector];
  return {std::string(vector.name), shape, vector.is_gain ? Init::ones : Init::zeros};
}

/// Embedded ids are few vectors, many times over. So in training the lowest layer multiplies the
/// table instead of the sequence, and looks those products up as it would a one-hot input's.
void fold_embedding(Tape& tape, RnnUse& use) {
  constexpr std::int64_t kRowsAnId = 8;
  const Origin& origin = Recorder::of(tape).node(use.x).origin;
  // Release 0.1's runs carry their state, and resume with the rounding that they had.
  if (origin.op != Op::embedding || !tape.training() || use.carried[0] != nullptr) return;
  const Var table = origin.inputs[0], ids = origin.inputs[1];
  if (table.shape()[1] != use.spec.input_size ||
      table.shape()[0] * kRowsAnId > ids.shape().elements())
    return;
  use.x = ids;
  use.spec.input_size = table.shape()[0];
  for (std::int64_t way = 0; way < use.spec.directions(); ++way) {
    use.weights[way][kWeightIh] = tape.linear(use.weights[way][kWeightIh], table);
  }
}

}  // namespace

Recurrent::Recurrent(const RecurrentOptions& options) : options_(checked_options(options)) {
  const RnnSpec spec = spec_of(options);
  const std::int64_t count = spec.layers * spec.directions();
  for (std::int64_t index = 0; index < count; ++index) {
    const RnnSpec layer = spec.layer(index / spec.directions());
    const std::string suffix = fmt::format("_l{}{}", index / spec.directions(),
                                           index % spec.directions() == 1 ? "_reverse" : "");
    std::vector<const Parameter*>& weights = weights_.emplace_back(kRnnWeightCount);
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      if (layer.weight_shape(which).rank() == 0) continue;
      const Parameter weight = describe_weight(layer, which);
      if (weight.init == Init::zeros && !options.bias) continue;
      weights[which] = &add_parameter(weight.name + suffix, weight.shape, weight.init);
    }
  }
  for (int part = 0; part < (describe(options.cell).has_cell_state ? 2 : 1); ++part) {
    const std::string name = part == 0 ? "h" : "c";
    const std::int64_t width = part == 0 ? spec.width() : spec.hidden_size;
    if (options.initial_state == InitialState::carried)
      carried_[part] = &add_state(name, count, width);
    if (options.initial_state == InitialState::learned) {
      learned_[part] = &add_parameter("initial_" + name, {count, 1, width}, Init::zeros);
    }
  }
}

RecurrentOutputs Recurrent::operator()(Tape& tape, const Var& x,
                                       const RecurrentInputs& inputs) const {
  return run(tape, x, inputs, /*with_last=*/true);
}

RecurrentOutputs Recurrent::run(Tape& tape, const Var& x, const RecurrentInputs& inputs,
                                bool with_last) const {
  Recorder& recorder = Recorder::of(tape);
  const RnnSpec spec = spec_of(options_);
  const std::int64_t ways = spec.directions();
  RecurrentState initial = inputs.initial;
  for (int part = 0; part < 2; ++part) {
    Var& state = initial.*kParts[part];
    if (!state && learned_[part] != nullptr) state = tape.parameter(*learned_[part]);
    require(!state || (state.shape().rank() == 3 && state.shape()[0] == spec.layers * ways),
            fmt::format("rnn: needs an initial state [{}, streams, width]", spec.layers * ways),
            {state});
  }
  const RnnUse blank{
      .spec = spec, .x = x, .inputs = {.resets = inputs.resets}, .carried = carried_};
  const bool drops = tape.training() && options_.dropout > 0;
  const std::int64_t depth = runs_layer_by_layer(recorder, blank, drops) ? 1 : spec.layers;

  // Masks are drawn in one order however the stack is cut, so that they agree across devices.
  Var y = x;
  std::array<std::vector<Var>, 2> last;
  for (std::int64_t first = 0; first < spec.layers; first += depth) {
    RnnUse use = blank;
    use.spec.input_size = spec.layer(first).input_size;
    use.x = first > 0 && drops ? dropped(tape, y) : y;
    use.first_layer = first;
    for (std::int64_t index = first * ways; index < (first + depth) * ways; ++index) {
      if (drops && index % ways == 0 && index > first * ways) {
        use.spec.dropout.push_back(recorder.next_mask(
            options_.dropout, recorder.options().first_stream, options_.locked_dropout));
      }
      auto& weights = use.weights.emplace_back();
      for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
        if (weights_[index][which] != nullptr)
          weights[which] = tape.parameter(*weights_[index][which]);
      }
      weights[kWeightHh] = tape.weight_dropout(weights[kWeightHh], options_.weight_dropout);
    }
    for (const auto part : kParts) {
      if (initial.*part)
        use.inputs.initial.*part =
            tape.slice(initial.*part, 0, first * ways, (first + depth) * ways);
    }
    if (first == 0) fold_embedding(tape, use);
    const RecurrentOutputs outputs = record_rnn(recorder, std::move(use));
    y = outputs.y;
    for (int part = 0; part < 2; ++part) {
      if (const Var& state = outputs.last.*kParts[part]; state && with_last)
        last[part].push_back(state);
    }
  }
  const auto joined = [&](const std::vector<Var>& parts) {
    return parts.size() > 1 ? tape.concat(parts, 0) : (parts.empty() ? Var() : parts[0]);
  };
  return {y, {joined(last[0]), joined(last[1])}};
}

Var Recurrent::dropped(Tape& tape, const Var& y) const {
  return options_.locked_dropout ? tape.locked_dropout(y, dropout()) : tape.dropout(y, dropout());
}

Rnn::Rnn(const RnnOptions& options)
    : Recurrent({.cell = options.cell,
                 .input_size = options.input_size,
                 .hidden_size = options.hidden_size,
                 .layers = options.layers,
                 .dropout = options.dropout,
                 .weight_dropout = options.weight_dropout,
                 .initial_state = InitialState::carried,
                 .locked_dropout = options.locked_dropout}) {}

Var Rnn::operator()(Tape& tape, const Var& x) const { return (*this)(tape, x, Var()); }

Var Rnn::operator()(Tape& tape, const Var& x, const Var& resets) const {
  return dropped(tape, run(tape, x, {.resets = resets}, /*with_last=*/false).y);
}

}  // namespace cairnn
