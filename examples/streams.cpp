// A source of one's own, of unbroken streams whose state is carried from batch to batch: a GRU
// learns to tell, from a noisy wave so far, whether the wave is slow or fast.
//
//   streams RUN_FOLDER [DEVICE]

#include <cairnn/backends/backends.h>
#include <cairnn/nn/layers.h>
#include <cairnn/nn/session.h>
#include <cairnn/nn/trainer.h>

#include <cmath>
#include <iostream>
#include <random>

using namespace cairnn;

constexpr std::int64_t kSteps = 32;
constexpr float kSlow = 0.3F, kFast = 0.9F;

/// Each stream is a wave that keeps its speed for a whole epoch.
class Waves : public BatchSource {
 public:
  Waves(std::int64_t batches, unsigned seed) : batches_(batches), seed_(seed) {}

  std::int64_t steps() const override { return kSteps; }
  std::int64_t streams() const override { return 16; }
  std::int64_t features() const override { return 1; }
  void start_epoch() override { done_ = 0; }
  std::int64_t batches_left() const override { return batches_ - done_; }
  void visit(ckpt::Visitor& visitor) override { visitor.scalar("done", &done_); }

  void next(Device& device, StreamRange mine, const Tensor& inputs,
            const Tensor& targets) override {
    std::vector<float> heights(inputs.elements());
    std::vector<std::int32_t> classes(targets.elements());
    for (std::int64_t i = 0; i < mine.count; ++i) {
      const std::int64_t stream = mine.first + i;
      std::mt19937 random(seed_ + done_ * streams() + stream);
      std::normal_distribution<float> noise(0, 0.2F);
      for (std::int64_t t = 0; t < kSteps; ++t) {
        const auto time = static_cast<float>(done_ * kSteps + t + stream);
        heights[t * mine.count + i] = std::sin(time * (stream % 2 ? kFast : kSlow)) + noise(random);
        classes[t * mine.count + i] = static_cast<std::int32_t>(stream % 2);
      }
    }
    device.compute_stream().upload(inputs.data, heights.data(), inputs.bytes());
    device.compute_stream().upload(targets.data, classes.data(), targets.bytes());
    ++done_;
  }

 private:
  std::int64_t batches_;
  unsigned seed_;
  std::int64_t done_ = 0;
};

class WaveClassifier : public Model {
 public:
  Var logits(Tape& tape, const Var& x) const { return output_(tape, gru_(tape, x)); }

  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.softmax_loss(logits(tape, batch.inputs), batch.targets);
  }

 private:
  const Rnn& gru_ = add<Rnn>("gru", RnnOptions{Cell::gru, /*input_size=*/1, /*hidden_size=*/16});
  const Linear& output_ = add<Linear>("output", 16, 2);
};

TrainResult train(Runtime& runtime, const char* folder) {
  const WaveClassifier model;
  Waves training(/*batches=*/4, /*seed=*/0);
  Waves validation(/*batches=*/2, /*seed=*/1000);
  const TrainerOptions options{.epochs = 30,
                               .optimizer = {.learning_rate = 0.02},
                               .checkpoints = {.folder = folder},
                               .metrics = {.best = "loss"}};
  return Trainer(runtime, model, training, &validation, options).run();
}

void predict(Device& device, const char* folder, float speed) {
  const WaveClassifier model;
  const Session session = Session::load(device, model, folder);
  Predictor predictor(session, [&](Tape& tape, const Var& x) { return model.logits(tape, x); });

  std::vector<float> wave(kSteps);
  for (std::int64_t t = 0; t < kSteps; ++t) wave[t] = std::sin(speed * static_cast<float>(t));
  const HostArray logits = predictor.run({{kSteps, 1, 1}, wave});  // [steps, streams, classes]
  const float* last = &logits.values[(kSteps - 1) * 2];
  std::cout << "speed " << speed << ": " << (last[1] > last[0] ? "fast" : "slow") << '\n';
}

int main(int argc, char** argv) try {
  if (argc < 2) throw InputError("usage: streams RUN_FOLDER [DEVICE]");
  Runtime runtime = start_runtime(argc > 2 ? argv[2] : "auto");
  const TrainResult result = train(runtime, argv[1]);
  if (!result.finished || runtime.control->rank() != 0) return result.exit_code();
  for (const float speed : {kSlow, kFast}) predict(*runtime.device, argv[1], speed);
} catch (const Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
