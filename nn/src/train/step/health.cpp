#include "train/step/health.h"

#include <cmath>

namespace cairnn::train {
namespace {

/// One batch of zeros, which a recorder's inputs already are.
class BlankBatch final : public BatchSource {
 public:
  explicit BlankBatch(const BatchSource& like) : like_(like) {}

  std::int64_t steps() const override { return like_.steps(); }
  std::int64_t streams() const override { return 1; }
  std::int64_t features() const override { return like_.features(); }
  void start_epoch() override { left_ = 1; }
  std::int64_t batches_left() const override { return left_; }
  void next(Device&, StreamRange, const Tensor&, const Tensor&) override { left_ = 0; }
  void visit(ckpt::Visitor&) override {}

 private:
  const BatchSource& like_;
  std::int64_t left_ = 1;
};

}  // namespace

bool is_sound(const Score& score) {
  return score.predictions == 0 || std::isfinite(score.perplexity());
}

bool is_sound(const StepReport& report) {
  return report.state.skipped_in_a_row == 0 &&
         is_sound(Score{report.state.last.loss_sum, report.state.last.loss_count});
}

bool has_sound_weights(Learner& learner, const Model& model) {
  BlankBatch blank(learner.source());
  Evaluator evaluator(learner.device(), model, learner.layout(), learner.weights(), blank, {0, 1});
  evaluator.advance(1);
  return is_sound(evaluator.score());
}

}  // namespace cairnn::train
