#include "model/char_model.h"

#include <array>

namespace cairnn::lm {
namespace {

constexpr std::array<std::string_view, 4> kCellNames = {"rnn", "lstm", "gru", "gru_reset_before"};

}  // namespace

std::string_view cell_name(Cell cell) { return kCellNames.at(static_cast<std::size_t>(cell)); }

std::optional<Cell> parse_cell(std::string_view name) {
  for (std::size_t index = 0; index < kCellNames.size(); ++index) {
    if (kCellNames[index] == name) return static_cast<Cell>(index);
  }
  return std::nullopt;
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

Var CharModel::logits(Tape& tape, const Var& ids) const {
  const Var x =
      embedding_ != nullptr ? tape.dropout((*embedding_)(tape, ids), input_dropout_) : ids;
  return output_(tape, rnn_(tape, x));
}

Loss CharModel::forward(Tape& tape, const Batch& batch) const {
  return tape.softmax_loss(logits(tape, batch.inputs), batch.targets);
}

}  // namespace cairnn::lm
