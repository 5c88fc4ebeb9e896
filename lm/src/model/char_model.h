#pragma once

#include <cstdint>

#include "cairnn/lm/settings.h"
#include "cairnn/nn/layers.h"
#include "cairnn/nn/session.h"

namespace cairnn::lm {

struct ModelShape {
  Cell cell = Cell::lstm;
  std::int64_t vocab_size = 0;
  std::int64_t embedding_size = 0;  ///< 0 is one-hot input
  std::int64_t hidden_size = 128;
  std::int64_t num_layers = 2;
};

/// Each parameter's path and shape, from the input up.
using ParameterShapes = std::vector<std::pair<std::string, ckpt::Shape>>;
ParameterShapes parameter_shapes(const ModelShape& shape);

struct Dropouts {
  double output = 0;  ///< on every layer's output
  double input = 0;   ///< on a learned embedding
  double weight = 0;  ///< on the recurrent weights
};

/// The character language model. Its parameters are embedding/weight (if it has an embedding),
/// rnn/weight_ih_l0 and the rest of torch.nn.LSTM's, output/weight and output/bias.
class CharModel : public Model {
 public:
  explicit CharModel(const ModelShape& shape, const Dropouts& dropouts = {});
  CharModel(const Settings& settings, std::int64_t vocab_size);
  /// Throws InputError for a session of another model.
  static const CharModel& of(const Session& session);

  const ModelShape& shape() const { return shape_; }
  /// [steps, streams, vocab_size] for ids [steps, streams].
  Var logits(Tape& tape, const Var& ids) const;
  Loss forward(Tape& tape, const Batch& batch) const override;

 private:
  ModelShape shape_;
  double input_dropout_;
  const Embedding* embedding_;
  const Rnn& rnn_;
  const Linear& output_;
};

}  // namespace cairnn::lm
