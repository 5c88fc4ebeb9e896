// A residual GRU with tied weights and an operation of its own. It resumes when run again, saves in
// the background, and trains as replicas under mpirun, with no code for any of that.
//
//   residual TEXT_FILE RUN_FOLDER [EPOCHS] [DEVICE]

#include <cairnn/backends/backends.h>
#include <cairnn/core/error.h>
#include <cairnn/nn/layers.h>
#include <cairnn/nn/text.h>
#include <cairnn/nn/trainer.h>

#include <cmath>
#include <iostream>

using namespace cairnn;

#ifdef WITH_SOFTSIGN_CU
void forward_on_gpu(Stream& stream, const Tensor& x, const Tensor& y);
void backward_on_gpu(Stream& stream, const Tensor& y, const Tensor& dy, const Tensor& dx);
#else
void forward_on_gpu(auto&...) { throw InputError("build with softsign.cu, or use the device cpu"); }
void backward_on_gpu(auto&... arguments) { forward_on_gpu(arguments...); }
#endif

/// y = x / (1 + |x|).
class Softsign : public Operation {
 public:
  void forward(Device& device, Stream& stream, std::span<const Tensor> in,
               const Tensor& y) override {
    if (!device.is_host()) return forward_on_gpu(stream, in[0], y);
    const float* x = in[0].as();
    for (std::int64_t i = 0; i < y.elements(); ++i) y.as()[i] = x[i] / (1 + std::abs(x[i]));
  }

  void backward(Device& device, Stream& stream, std::span<const Tensor>, const Tensor& y,
                const Tensor& dy, std::span<const Tensor> dx) override {
    if (!device.is_host()) return backward_on_gpu(stream, y, dy, dx[0]);
    for (std::int64_t i = 0; i < y.elements(); ++i) {
      const float slack = 1 - std::abs(y.as()[i]);
      dx[0].as()[i] = dy.as()[i] * slack * slack;
    }
  }

  bool capturable() const override { return true; }
};

class ResidualModel : public Model {
 public:
  ResidualModel(std::int64_t vocab_size, std::int64_t width, int depth)
      : embedding_(add<Embedding>("embedding", vocab_size, width)),
        bias_(add_parameter("output_bias", {vocab_size}, Init::zeros)) {
    const RnnOptions gru{
        .cell = Cell::gru, .input_size = width, .hidden_size = width, .dropout = 0.1};
    for (int i = 0; i < depth; ++i) blocks_.push_back(&add<Rnn>("block" + std::to_string(i), gru));
  }

  Loss forward(Tape& tape, const Batch& batch) const override {
    Var x = embedding_(tape, batch.inputs);
    for (const Rnn* block : blocks_) {
      x = tape.add(x, tape.apply(std::make_unique<Softsign>(), {(*block)(tape, x)}));
    }
    // The embedding is the output's weight too.
    const Var logits = tape.linear(x, tape.parameter(embedding_.weight()), tape.parameter(bias_));
    return tape.softmax_loss(logits, batch.targets);
  }

 private:
  const Embedding& embedding_;
  const Parameter& bias_;
  std::vector<const Rnn*> blocks_;
};

int main(int argc, char** argv) try {
  if (argc < 3) throw InputError("usage: residual TEXT_FILE RUN_FOLDER [EPOCHS] [DEVICE]");
  Runtime runtime = start_runtime(argc > 4 ? argv[4] : "auto");
  const TextData text(argv[1]);
  const auto training = text.training_batches(/*steps=*/20, /*streams=*/16);
  const auto validation = text.validation_batches();
  const ResidualModel model(text.vocab_size(), /*width=*/64, /*depth=*/2);

  const TrainerOptions options{.epochs = argc > 3 ? std::stoi(argv[3]) : 1,
                               .optimizer = {.learning_rate = 0.005},
                               .checkpoints = {.folder = argv[2]}};
  return Trainer(runtime, model, *training, validation.get(), options).run().exit_code();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
