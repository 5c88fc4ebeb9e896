#include <cairnn/nn/model.h>

using namespace cairnn;

struct OwnModel : Model {
  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.softmax_loss(batch.inputs, batch.targets);
  }
};

struct OwnSource : BatchSource {
  void visit(ckpt::Visitor&) override {}
  void on_restored() override {}
  std::int64_t steps() const override { return 1; }
  std::int64_t streams() const override { return 1; }
  std::int64_t features() const override { return BatchSource::features(); }
  void start_epoch() override {}
  std::int64_t batches_left() const override { return 0; }
  void next(Device&, StreamRange, const Tensor&, const Tensor&) override {}
};

Loss use_model(Tape& tape, Device& device) {
  OwnSource source;
  source.next(device, {.first = 0, .count = 1}, {}, {});
  const OwnModel model;
  const Module& module = model;
  return static_cast<const Model&>(model).forward(tape, {.inputs = Var(), .targets = Var()});
}
