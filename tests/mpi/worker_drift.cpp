#include <cstdlib>
#include <utility>

#include "cairnn/backends/backends.h"
#include "cairnn/core/collective.h"
#include "cairnn/nn/layers.h"
#include "cairnn/nn/text.h"
#include "cairnn/nn/trainer.h"
#include "mpi/worker.h"

namespace cairnn::testing {
namespace {

/// Spoils the first of each step's sums, as faulty memory might.
class FaultyCollective final : public Collective {
 public:
  explicit FaultyCollective(std::unique_ptr<Collective> real) : real_(std::move(real)) {}

  void start_all_reduce(const Tensor& values) override {
    if (first_ == nullptr) first_ = values.as();
    real_->start_all_reduce(values);
  }
  void finish_all_reduces() override {
    real_->finish_all_reduces();
    if (first_ != nullptr) *std::exchange(first_, nullptr) += 0.01F;
  }
  void broadcast(void* data, std::size_t bytes) override { real_->broadcast(data, bytes); }
  void gather(const void* mine, void* all, std::span<const std::size_t> sizes) override {
    real_->gather(mine, all, sizes);
  }

 private:
  std::unique_ptr<Collective> real_;
  float* first_ = nullptr;
};

class FaultyControl final : public Control {
 public:
  explicit FaultyControl(std::unique_ptr<Control> real) : real_(std::move(real)) {}

  int rank() const override { return real_->rank(); }
  int size() const override { return real_->size(); }
  int local_rank() const override { return real_->local_rank(); }
  int local_size() const override { return real_->local_size(); }
  double deadline_seconds() const override { return real_->deadline_seconds(); }
  void broadcast(std::string& bytes) override { real_->broadcast(bytes); }
  std::vector<std::string> all_gather(std::string_view mine) override {
    return real_->all_gather(mine);
  }
  std::unique_ptr<Collective> make_host_collective() override {
    return std::make_unique<FaultyCollective>(real_->make_host_collective());
  }
  [[noreturn]] void abort(int /*exit_code*/) override { std::abort(); }

 private:
  std::unique_ptr<Control> real_;
};

class Bigram : public Model {
 public:
  explicit Bigram(std::int64_t vocab_size)
      : table_(add<Embedding>("table", vocab_size, vocab_size)) {}

  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.softmax_loss(table_(tape, batch.inputs), batch.targets);
  }

 private:
  const Embedding& table_;
};

}  // namespace

int train_with_drift(const char* corpus, const char* run_folder) {
  Runtime runtime = start_runtime("cpu");
  if (runtime.control->rank() == 1)
    runtime.control = std::make_unique<FaultyControl>(std::move(runtime.control));
  const TextData text(corpus);
  const auto training = text.training_batches(20, 16);
  const Bigram model(text.vocab_size());
  const TrainerOptions options{.epochs = 1, .checkpoints = {.folder = run_folder}};
  return Trainer(runtime, model, *training, nullptr, options).run().exit_code();
}

}  // namespace cairnn::testing
