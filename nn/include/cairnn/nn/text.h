#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "cairnn/nn/model.h"

namespace cairnn {

struct TextOptions {
  std::string encoding = "utf-8";  ///< any of Python's names, or "bytes"
  double train_frac = 0.9;
  double valid_frac = 0.05;
};

/// A text file as character ids, for a model that predicts each next one. The sources that it makes
/// keep the text alive, and must not outlive the device that reads them.
class TextData {
 public:
  /// Throws InputError if the file is not text in that encoding.
  explicit TextData(const std::filesystem::path& path, const TextOptions& options = {});

  /// Ids number the text's distinct characters in sorted order.
  std::int64_t vocab_size() const;
  std::unique_ptr<BatchSource> training_batches(std::int64_t steps, std::int64_t streams) const;
  /// Null if the split is too short to predict anything.
  std::unique_ptr<BatchSource> validation_batches() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace cairnn
