#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lm/model_source.h"

// The parts of read_foreign_model.
namespace cairnn::lm {

/// A tensor that could become one of the model's parameters. Nothing is read until `load`.
struct OfferedTensor {
  ckpt::Shape shape;
  std::function<SavedParameter()> load;
};

/// What a checkpoint has to give, in PyTorch's layout.
struct Offer {
  std::map<std::string, OfferedTensor> tensors;
  /// What the model's keys start with, such as "model1/". A name map may leave it out.
  std::string container;
  /// The keys of the saved model's tensors, or of those that are not offered under other names.
  std::vector<std::string> members;
  std::optional<Cell> cell;  ///< where the shapes alone would not tell
  std::int64_t step = 0;
  std::int64_t adam_updates = 0;
  std::optional<double> learning_rate;
};

/// Any floating-point tensor. Throws InputError for another type.
std::vector<float> load_as_floats(const ckpt::Reader& checkpoint, const std::string& key);
void warn_of(const ModelRequest& request, const std::string& text);

/// Whether the keys are tensorflow-char-rnn's, whatever file holds them.
bool is_tensorflow_char_rnn(const ckpt::Reader& checkpoint);
/// Its variables are offered under our names. The offer reads from `checkpoint`.
Offer tensorflow_offer(const ckpt::Reader& checkpoint, const ModelRequest& request);
/// The tensors are offered under their own keys. The offer reads from `checkpoint`.
Offer pytorch_offer(const ckpt::Reader& checkpoint, const ModelRequest& request);

/// Throws InputError if the file says that its plain RNN uses ReLU, and warns if it does not say.
void require_tanh(const ckpt::Reader& checkpoint, const ModelRequest& request);

/// The scopes that hold each part of a character model, such as "model1/decoder.".
struct ModelScopes {
  std::optional<std::string> embedding, output;
  /// The recurrent modules from the input up, each with the target that a name map would give it.
  std::vector<std::pair<std::string, std::string>> cells;
  bool could_swap = false;  ///< nothing tells the embedding from the output
};

/// Finds the parts by their shapes, among the keys of the offer's container.
ModelScopes guess_scopes(const Offer& offer);

/// Our parameters' paths, each with the offer's key for it.
using KeyOfPath = std::map<std::string, std::string>;

/// What the guessed scopes hold.
KeyOfPath guessed_keys(const Offer& offer);
/// Applies the request's name map, or else matches names as they are. Throws InputError.
KeyOfPath mapped_keys(const Offer& offer, const ModelRequest& request, const std::string& origin);
/// Whether the request needs the checkpoint to have `path`: all without a map, or its scopes.
bool is_required(const ModelRequest& request, const std::string& path);
/// A sentence with the --init_map flags that would fit, or else with some of the offer's names.
std::string mapping_advice(const Offer& offer);

/// Sets the settings, and a vocabulary of the size in `model.shape`, from the checkpoint or the
/// files around it.
void read_run_files(const ckpt::Reader& checkpoint, const ModelRequest& request, SavedModel& model);
/// What a TensorFlow run's LSTM adds to its forget gate, which is in no variable. Warns if unsure.
float recorded_forget_bias(const ckpt::Reader& checkpoint, const ModelRequest& request);
/// The numbering of `size` characters that is saved among the checkpoint's metadata, if just one
/// is.
std::optional<text::Vocabulary> embedded_vocabulary(const ckpt::Reader& checkpoint,
                                                    std::int64_t size);
/// The best model that a TensorFlow run's result.json names, if it is there and whole.
std::optional<ckpt::Reader> open_recorded_best(const std::filesystem::path& run);

}  // namespace cairnn::lm
