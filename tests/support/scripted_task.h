#pragma once

#include <cstdint>
#include <vector>

#include "cairnn/nn/layers.h"
#include "cairnn/nn/trainer.h"

namespace cairnn::testing {

/// The wrong class's logit is 10,000, and so is the loss, less the bias that it learns. It reports
/// the mean of its input as "level", and that mean weighted by the input itself as "tilted".
class HugeLoss : public Model {
 public:
  explicit HugeLoss(bool reports = true) : reports_(reports) {}

  Loss forward(Tape& tape, const Batch& batch) const override {
    const Var& x = batch.inputs;
    if (reports_) {
      tape.metric("level", x);
      tape.metric("tilted", x, x);
    }
    const Var wrong = tape.scale(tape.unary(Unary::sigmoid, tape.scale(x, 0)), 20'000);
    return tape.softmax_loss(tape.concat({linear_(tape, tape.scale(x, 0)), wrong}), batch.targets);
  }

 private:
  bool reports_;
  const Linear& linear_ = add<Linear>("linear", 1, 1);
};

/// Two batches of three streams an epoch. In epoch e, stream s holds levels[e] + s - 1.
class ScriptedLevels : public BatchSource {
 public:
  explicit ScriptedLevels(std::vector<float> levels) : levels_(std::move(levels)) {}

  std::int64_t steps() const override { return 1; }
  std::int64_t streams() const override { return 3; }
  std::int64_t features() const override { return 1; }
  void start_epoch() override { left_ = 2; }
  std::int64_t batches_left() const override { return left_; }
  void next(Device& device, StreamRange mine, const Tensor& inputs, const Tensor&) override {
    const float level = levels_.at(batches_++ / 2);
    const std::vector<float> all = {level - 1, level, level + 1};
    device.compute_stream().upload(inputs.data, &all[mine.first], inputs.bytes());
    --left_;
  }
  void visit(ckpt::Visitor& visitor) override {
    visitor.scalar("left", &left_);
    visitor.scalar("batches", &batches_);
  }

 private:
  std::vector<float> levels_;
  std::int64_t left_ = 2;
  std::int64_t batches_ = 0;
};

}  // namespace cairnn::testing
