// The framework's released catch clauses. Run it in an empty folder.

#include <cairnn/backends/backends.h>
#include <cairnn/ckpt/manager.h>
#include <cairnn/core/error.h>
#include <cairnn/nn/layers.h>
#include <cairnn/nn/text.h>
#include <cairnn/nn/trainer.h>

#include <fstream>

#include "catches.h"

using namespace cairnn;

struct Bigram : Model {
  explicit Bigram(std::int64_t size) : table(add<Embedding>("table", size, size)) {}
  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.softmax_loss(table(tape, batch.inputs), batch.targets);
  }
  const Embedding& table;
};

int main() {
  std::ofstream("text.txt") << "one stone upon another makes a cairn";
  const TextData text("text.txt");
  Runtime runtime = start_runtime("cpu", {.threads = 1});
  const auto batches = text.training_batches(2, 2);
  const auto train = [&](std::int64_t size, const TrainerOptions& options) {
    Trainer(runtime, Bigram(size), *batches, nullptr, options).run();
  };
  const std::int64_t size = text.vocab_size();
  const TrainerOptions in_run{.checkpoints = {.folder = "run"}};
  train(size, in_run);

  expect_caught<InputError>([] { open_device("abacus"); });
  expect_caught<InputError>([] { TextData("absent.txt"); });
  expect_caught<InputError>([] { Tensor{.shape = {2}}.view(0, {3}); });
  expect_caught<InputError>([&] { train(size, {.optimizer = {.learning_rate = -1}}); });
  expect_caught<ckpt::MismatchError>([&] { train(size + 1, in_run); });
  const ckpt::Manager other_writer("run");
  expect_caught<ckpt::LockedError>([&] { train(size, in_run); });
}
