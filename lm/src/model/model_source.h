#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "cairnn/core/error.h"
#include "cairnn/text/vocabulary.h"
#include "model/char_model.h"
#include "model/weight_reader.h"

// Saved character models of any origin, brought to one form in host memory.
namespace cairnn::lm {

struct SavedParameter {
  std::vector<float> values;
  std::vector<float> first_moment;  ///< Adam's; both are empty if it was not saved or not wanted
  std::vector<float> second_moment;
};

struct SavedModel {
  std::filesystem::path checkpoint;
  ModelShape shape;
  text::Vocabulary vocabulary;
  /// A JSON object of train's flags, as far as they are known. A foreign run's also has its
  /// "encoding", "newlines" and, as "model", the name of our cell.
  std::string settings = "{}";
  /// By CharModel's paths, such as "rnn/weight_ih_l0", in the shapes that `shape` gives them. One
  /// that a name map leaves out is absent.
  std::map<std::string, SavedParameter> parameters;
  std::int64_t step = 0;
  std::int64_t adam_updates = 0;        ///< 0 without Adam's state
  std::optional<double> learning_rate;  ///< where it is part of that state, as in PyTorch
};

enum class Use {
  scoring,       ///< a run's best checkpoint, and its averaged weights
  weights_only,  ///< a run's latest checkpoint, and its trained weights
  training       ///< the same, with Adam's state and the step
};

/// Source and target names or scopes, as in --init_map.
using NameMap = std::vector<std::pair<std::string, std::string>>;

struct ModelRequest {
  /// One of these may be empty. `run` supplies the vocabulary and settings that `checkpoint` lacks.
  std::filesystem::path run;
  std::filesystem::path checkpoint;
  Use use = Use::scoring;
  NameMap name_map;
  std::filesystem::path vocab_file;
  ckpt::Warn warn;
};

/// A refusal that another --init_map might mend.
class NameMismatch : public InputError {
 public:
  using InputError::InputError;
};

/// Throws InputError, NonFiniteWeights or ckpt::Error, naming the path and the way out.
SavedModel open_model(const ModelRequest& request);
/// The checkpoint that open_model reads.
ckpt::Reader open_checkpoint(const ModelRequest& request);

/// Reads JSON, or a pickle of Python's. Throws InputError.
text::Vocabulary load_vocabulary(const std::filesystem::path& path, const std::string& encoding);

/// Whether it is a checkpoint of our own `train`.
bool is_native_model(const ckpt::Reader& checkpoint);

/// The two cases of open_model: a checkpoint of our own `train`, with no name map, and all else.
SavedModel read_native_model(const ckpt::Reader& checkpoint, const ModelRequest& request);
SavedModel read_foreign_model(const ckpt::Reader& checkpoint, const ModelRequest& request);

/// The two halves of read_native_model: all but the parameters, and one of those.
SavedModel describe_native_model(const ckpt::Reader& checkpoint, Use use);
SavedParameter read_native_parameter(WeightReader& reader, Use use, const std::string& path,
                                     const ckpt::Shape& shape);

}  // namespace cairnn::lm
