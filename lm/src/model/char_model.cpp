#include "model/char_model.h"

#include "session/session_state.h"

namespace cairnn::lm {

ParameterShapes parameter_shapes(const ModelShape& shape) {
  const CharModel model(shape);
  const Layout layout(model);
  ParameterShapes shapes;
  for (const Layout::Entry& entry : layout.entries()) {
    shapes.push_back({entry.path, {entry.parameter->shape.begin(), entry.parameter->shape.end()}});
  }
  return shapes;
}

/// A Linear layer, whose weight may be another module's.
class CharModel::Output : public Module {
 public:
  Output(const ModelShape& shape, const Embedding* embedding)
      : weight_(shape.tied ? embedding->weight()
                           : add_parameter("weight", {shape.vocab_size, shape.hidden_size},
                                           Init::glorot_uniform)),
        bias_(add_parameter("bias", {shape.vocab_size}, Init::zeros)) {}

  Var operator()(Tape& tape, const Var& x) const {
    return tape.linear(x, tape.parameter(weight_), tape.parameter(bias_));
  }

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

CharModel::CharModel(const ModelShape& shape, const Dropouts& dropouts, Language language)
    : shape_(shape),
      language_(std::move(language)),
      dropouts_(dropouts),
      embedding_(shape.embedding_size > 0
                     ? &add<Embedding>("embedding", shape.vocab_size, shape.embedding_size)
                     : nullptr),
      rnn_(add<Rnn>("rnn", RnnOptions{.cell = shape.cell,
                                      .input_size = embedding_ != nullptr ? shape.embedding_size
                                                                          : shape.vocab_size,
                                      .hidden_size = shape.hidden_size,
                                      .layers = shape.num_layers,
                                      .dropout = dropouts.output,
                                      .weight_dropout = dropouts.weight,
                                      .locked_dropout = dropouts.locked})),
      output_(add<Output>("output", shape, embedding_)) {}

CharModel::CharModel(const Settings& settings, std::int64_t vocab_size, Language language)
    : CharModel({*settings.model, vocab_size, *settings.embedding_size, *settings.hidden_size,
                 *settings.num_layers, *settings.tie_weights},
                {*settings.dropout, *settings.input_dropout, *settings.weight_dropout,
                 *settings.locked_dropout},
                std::move(language)) {}

const CharModel& CharModel::of(const Session& session) {
  const auto* model = dynamic_cast<const CharModel*>(&SessionState::of(session)->layout.root());
  if (model == nullptr) throw InputError("the session is not of a character model");
  return *model;
}

Var CharModel::embedded(Tape& tape, const Var& ids) const {
  const Var x = (*embedding_)(tape, ids);
  return dropouts_.locked ? tape.locked_dropout(x, dropouts_.input)
                          : tape.dropout(x, dropouts_.input);
}

Var CharModel::logits_with_resets(Tape& tape, const Var& ids, const Var& resets) const {
  const Var x = embedding_ != nullptr ? embedded(tape, ids) : ids;
  return output_(tape, rnn_(tape, x, resets));
}

Loss CharModel::forward(Tape& tape, const Batch& batch) const {
  const Var resets = language_.has_examples() ? batch[kResetsField] : Var();
  return tape.softmax_loss(logits_with_resets(tape, batch.inputs, resets), batch.targets);
}

}  // namespace cairnn::lm
