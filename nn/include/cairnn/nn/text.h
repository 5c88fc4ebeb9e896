#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "cairnn/nn/model.h"
#include "cairnn/text/vocabulary.h"

namespace cairnn {

struct TextOptions {
  std::string encoding = "utf-8";  ///< any of Python's names, or "bytes"
  double train_frac = 0.9;
  double valid_frac = 0.05;
  /// To give a trained model another text, with the ids that it knows. Others are refused.
  const text::Vocabulary* vocabulary = nullptr;
};

/// A text file as character ids, for a model that predicts each next one. The sources that it makes
/// keep the text alive, and must not outlive the device that reads them.
class TextData {
 public:
  /// Throws InputError if the file is not text in that encoding.
  explicit TextData(const std::filesystem::path& path, const TextOptions& options = {});

  /// Unless the options gave one, it numbers the text's distinct characters in sorted order.
  const text::Vocabulary& vocabulary() const;
  std::int64_t vocab_size() const;
  std::unique_ptr<BatchSource> training_batches(std::int64_t steps, std::int64_t streams) const;
  /// Null if the split is too short to predict anything.
  std::unique_ptr<BatchSource> validation_batches() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace cairnn
