#pragma once

#include <cstdint>

#include "cairnn/lm/settings.h"
#include "cairnn/nn/layers.h"
#include "cairnn/nn/session.h"
#include "cairnn/text/vocabulary.h"

namespace cairnn::lm {

struct ModelShape {
  Cell cell = Cell::lstm;
  std::int64_t vocab_size = 0;
  std::int64_t embedding_size = 0;  ///< 0 is one-hot input
  std::int64_t hidden_size = 128;
  std::int64_t num_layers = 2;
  bool tied = false;  ///< the output layer's weight is the embedding
};

inline constexpr const char* kEmbeddingWeight = "embedding/weight";
inline constexpr const char* kOutputWeight = "output/weight";

/// Each parameter's path and shape, from the input up.
using ParameterShapes = std::vector<std::pair<std::string, ckpt::Shape>>;
ParameterShapes parameter_shapes(const ModelShape& shape);

struct Dropouts {
  double output = 0;    ///< on every layer's output
  double input = 0;     ///< on a learned embedding
  double weight = 0;    ///< on the recurrent weights
  bool locked = false;  ///< `output` and `input` keep one mask for a whole sequence
};

/// What a model's ids mean.
struct Language {
  text::Vocabulary vocabulary;
  text::Examples examples = text::Examples::none;

  bool has_examples() const { return examples != text::Examples::none; }
  /// With examples: the id that is read before each, from zero state, and predicted after it.
  std::int32_t end() const { return vocabulary.end_of_example().value(); }
};

/// The field that says where each example of a batch starts.
inline constexpr const char* kResetsField = "resets";

/// The language model, of characters or subwords. Its parameters are embedding/weight (if it has an
/// embedding), rnn/weight_ih_l0 and the rest of torch.nn.LSTM's, output/weight (unless it is tied)
/// and output/bias.
class CharModel : public Model {
 public:
  explicit CharModel(const ModelShape& shape, const Dropouts& dropouts = {},
                     Language language = {});
  CharModel(const Settings& settings, std::int64_t vocab_size, Language language = {});
  /// Throws InputError for a session of another model.
  static const CharModel& of(const Session& session);

  const ModelShape& shape() const { return shape_; }
  const Language& language() const { return language_; }
  /// [steps, streams, vocab_size] for ids [steps, streams].
  Var logits(Tape& tape, const Var& ids) const { return logits_with_resets(tape, ids, {}); }
  Loss forward(Tape& tape, const Batch& batch) const override;

 private:
  class Output;
  Var embedded(Tape& tape, const Var& ids) const;
  Var logits_with_resets(Tape& tape, const Var& ids, const Var& resets) const;

  ModelShape shape_;
  Language language_;
  Dropouts dropouts_;
  const Embedding* embedding_;
  const Rnn& rnn_;
  const Output& output_;
};

}  // namespace cairnn::lm
