#pragma once

#include <filesystem>
#include <memory>

#include "cairnn/lm/settings.h"
#include "cairnn/nn/session.h"
#include "cairnn/text/vocabulary.h"

namespace cairnn::lm {

/// Where a language model is: in a run of ours, or in PyTorch's or TensorFlow's files.
struct ModelSource {
  /// A run means its best checkpoint. With `checkpoint`, it supplies only what that lacks.
  std::filesystem::path init_dir;
  std::filesystem::path checkpoint;
  NameMap init_map;
  std::filesystem::path vocab_file;  ///< JSON, a pickle or a .model, if it has no vocabulary
  ckpt::Warn warn;
};

/// A language model in host memory, with its averaged weights if it has them. It never changes,
/// and copies share it.
class TrainedModel {
 public:
  /// Throws Error, naming the path and the way out.
  explicit TrainedModel(const ModelSource& source);

  const std::filesystem::path& checkpoint() const;
  const text::Vocabulary& vocabulary() const;
  /// Those that its run recorded are given.
  const Settings& settings() const;

  /// Its values on a device, which must outlive them and any Sampler made from them.
  Session session(Device& device) const;

  /// Writes model.safetensors, vocab.json, config.json and for subwords tokenizer.model, for stock
  /// torch.nn modules. It replaces an earlier export, but no other file. Throws InputError, also
  /// for a cell that PyTorch lacks.
  void export_to_pytorch(const std::filesystem::path& output) const;
  /// Likewise writes model.onnx and the vocabulary. Its inputs are "ids" [steps, batch] and its
  /// states; its outputs are "logits" and the states again, as Session::export_onnx names them.
  void export_to_onnx(const std::filesystem::path& output) const;

 private:
  friend struct SavedModel;
  std::shared_ptr<const struct SavedModel> saved_;
};

}  // namespace cairnn::lm
