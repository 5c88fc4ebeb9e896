#include <cairnn/nn/text.h>

using namespace cairnn;

void use_text(const std::filesystem::path& path) {
  TextData text(path);
  text = TextData(path, TextOptions{.encoding = "bytes", .train_frac = 0.8, .valid_frac = 0.1});
  const std::int64_t size = text.vocab_size();
  std::unique_ptr<BatchSource> batches = text.training_batches(10, 20);
  batches = TextData(text).validation_batches();
}
