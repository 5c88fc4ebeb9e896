#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/ckpt/plain_pickle.h"
#include "cairnn/core/error.h"
#include "import/request.h"
#include "import/weight_reader.h"
#include "model/saved_model.h"

// How another program's model is read. A checkpoint's framework makes an Offer of its tensors, the
// request's names choose among them, and `assemble` makes a model of those. Every tensor of the
// saved model is either used or reported.
namespace cairnn::lm {

/// The weights are fine, but nothing says which character each row stands for.
class NoVocabulary : public InputError {
 public:
  using InputError::InputError;
};

/// A tensor that could become one of the model's parameters. Nothing is read until `load`.
struct OfferedTensor {
  ckpt::Shape shape;
  std::function<SavedParameter()> load;
  std::string refusal;  ///< why it cannot be used, if so; it may then lack the rest
};

/// What a checkpoint has to give, in PyTorch's layout.
struct Offer {
  std::map<std::string, OfferedTensor> tensors;
  /// What the model's keys start with, such as "model1/". A name map may leave it out.
  std::string container;
  /// The keys of the saved model's tensors, or of those that are not offered under other names.
  std::vector<std::string> members;
  /// What is probably no part of the model, though nothing proves it.
  std::vector<std::string> bystanders;
  std::vector<std::string> differences;  ///< as in Assembled, whichever tensors are taken
  std::optional<Cell> cell;              ///< where the shapes alone would not tell
  std::int64_t step = 0;
  std::int64_t adam_updates = 0;
  std::optional<double> learning_rate;
};

/// The public programs whose TensorFlow variables we know.
enum class TensorFlowProgram { tensorflow_char_rnn, char_rnn_tensorflow };

/// Whose model the keys are, whatever file holds them.
std::optional<TensorFlowProgram> tensorflow_program(const ckpt::Reader& checkpoint);
/// Says why a TensorFlow checkpoint is no such model.
[[noreturn]] void refuse_tensorflow_model(const ckpt::Reader& checkpoint);
/// Its variables are offered under our names. An offer uses both arguments until it is destroyed.
Offer tensorflow_offer(WeightReader& reader, const ModelRequest& request);
/// The tensors are offered under their own keys.
Offer pytorch_offer(WeightReader& reader, const ModelRequest& request);
/// Offers each weight that PyTorch computes from others under the name that it has in use, and
/// makes that the member in their place. Returns whether there was one.
bool offer_reparametrized(WeightReader& reader, const ModelRequest& request, Offer& offer);

/// That of the nonlinearity which the file records. If it records none, it is tanh, with a warning.
Cell plain_cell_of(const ckpt::Reader& checkpoint, const ModelRequest& request);

/// The scopes that hold each part of a character model, such as "model1/decoder.".
struct ModelScopes {
  std::optional<std::string> embedding, output;
  /// The recurrent modules from the input up, each with the target that a name map would give it.
  std::vector<std::pair<std::string, std::string>> cells;
  bool is_tied = false;     ///< the output's weight is also the embedding, and is saved as that
  bool could_swap = false;  ///< nothing tells the embedding from the output
  bool has_uneven_layers = false;  ///< their hidden sizes differ
};

/// Finds the parts by their shapes, among the keys of the offer's container.
ModelScopes guess_scopes(const Offer& offer);

/// Our parameters' paths, each with the offer's key for it.
using KeyOfPath = std::map<std::string, std::string>;

/// What the guessed scopes hold.
KeyOfPath guessed_keys(const Offer& offer);
/// Applies the request's name map, or else matches names as they are. Throws NameMismatch.
KeyOfPath mapped_keys(const Offer& offer, const ModelRequest& request, const std::string& origin);
/// Whether the request needs the checkpoint to have `path`. Only training can do without a part.
bool is_required(const ModelRequest& request, const std::string& path);

struct GuessedMap {
  NameMap lines;  ///< none if the shapes suggest no character model
  std::vector<std::string> doubts;
};

/// The map that the shapes suggest. It keeps to the container that the request's own map chose.
GuessedMap guess_map(const Offer& offer, const ModelRequest& request);

struct Assembled {
  SavedModel model;  ///< without its vocabulary and settings
  /// Each is a clause that says why the model may compute something else than the original.
  std::vector<std::string> differences;
};

/// Loads the tensors that the request maps. Throws NameMismatch, InputError or NonFiniteWeights.
Assembled assemble(const Offer& offer, WeightReader& reader, const ModelRequest& request);

/// Sets the settings, and a vocabulary of the size in the model's shape, from the checkpoint or the
/// files around it.
void read_run_files(const ckpt::Reader& checkpoint, const ModelRequest& request, Assembled& found);
/// What a TensorFlow run's LSTM adds to its forget gate, which is in no variable. Warns if unsure.
float recorded_forget_bias(const ckpt::Reader& checkpoint, const ModelRequest& request);
/// Reads JSON, a pickle of Python's, or a SentencePiece .model. Throws InputError.
text::Vocabulary load_vocabulary(const std::filesystem::path& path, const std::string& encoding);
/// The one numbering of characters in a pickle, whatever it is called. Python 2's undecoded
/// characters make it one of bytes, whatever `unit` is. Throws InputError, naming `origin`.
text::Vocabulary vocabulary_in_pickle(const ckpt::PlainValue& root, const std::string& origin,
                                      text::Unit unit);
/// The numbering of `size` characters that is saved among the checkpoint's metadata, if just one
/// is.
std::optional<text::Vocabulary> embedded_vocabulary(const ckpt::Reader& checkpoint,
                                                    std::int64_t size);
/// The best model that a TensorFlow run's result.json names, if it is there and whole.
std::optional<ckpt::Reader> open_recorded_best(const std::filesystem::path& run);

}  // namespace cairnn::lm
