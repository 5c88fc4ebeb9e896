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

CharModel::CharModel(const ModelShape& shape, const Dropouts& dropouts)
    : shape_(shape),
      input_dropout_(dropouts.input),
      embedding_(shape.embedding_size > 0
                     ? &add<Embedding>("embedding", shape.vocab_size, shape.embedding_size)
                     : nullptr),
      rnn_(add<Rnn>("rnn", RnnOptions{.cell = shape.cell,
                                      .input_size = embedding_ != nullptr ? shape.embedding_size
                                                                          : shape.vocab_size,
                                      .hidden_size = shape.hidden_size,
                                      .layers = shape.num_layers,
                                      .dropout = dropouts.output,
                                      .weight_dropout = dropouts.weight})),
      output_(add<Linear>("output", shape.hidden_size, shape.vocab_size)) {}

CharModel::CharModel(const Settings& settings, std::int64_t vocab_size)
    : CharModel({*settings.model, vocab_size, *settings.embedding_size, *settings.hidden_size,
                 *settings.num_layers},
                {*settings.dropout, *settings.input_dropout, *settings.weight_dropout}) {}

const CharModel& CharModel::of(const Session& session) {
  const auto* model = dynamic_cast<const CharModel*>(&SessionState::of(session)->layout.root());
  if (model == nullptr) throw InputError("the session is not of a character model");
  return *model;
}

Var CharModel::logits(Tape& tape, const Var& ids) const {
  const Var x =
      embedding_ != nullptr ? tape.dropout((*embedding_)(tape, ids), input_dropout_) : ids;
  return output_(tape, rnn_(tape, x));
}

Loss CharModel::forward(Tape& tape, const Batch& batch) const {
  return tape.softmax_loss(logits(tape, batch.inputs), batch.targets);
}

}  // namespace cairnn::lm
