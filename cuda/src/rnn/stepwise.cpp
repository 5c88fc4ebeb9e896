// The time loop for a layer of any width: in each step, a cuBLAS product and a kernel for each of
// the cell's stages.

#include "kernels/sequences.h"
#include "rnn/cells.h"
#include "rnn/matrix_pool.h"
#include "rnn/time_loop.h"

namespace cairnn::cuda {
namespace {

class StepwiseLoop final : public TimeLoop {
 public:
  StepwiseLoop(Context& context, RnnSpec layer, Precision precision)
      : context_(context), spec_(std::move(layer)), precision_(precision) {}

  void set_weights(const RnnWeights& weights) override { weights_ = weights; }
  void forward(const Sweep& sweep) override {
    for (std::int64_t t = 0; t < spec_.steps; ++t) forward_step(sweep, t);
  }
  void backward(const Sweep& sweep) override {
    for (std::int64_t t = spec_.steps - 1; t >= 0; --t) backward_step(sweep, t);
  }

 private:
  Matrix at_step(const Matrix& sequence, std::int64_t t) const {
    return sequence.row_range(t * spec_.streams, spec_.streams);
  }
  Matrix weights_of(const CellStage& stage) const {
    return rows_of(stage, spec_.hidden_size, weights_[kWeightHh]);
  }
  void multiply(Transpose transpose, const Matrix& a, const Matrix& b, Write write,
                const Matrix& c) {
    context_.multiply(transpose, a, b, write, c, precision_);
  }
  void reset(const Sweep& sweep, std::int64_t t, const Matrix& from, const Matrix& to) {
    reset_rows(context_, sweep.resets + t * spec_.streams, from.data, to);
  }

  void forward_step(const Sweep& sweep, std::int64_t t) {
    if (spec_.resets) {
      reset(sweep, t, t == 0 ? sweep.initial_h : at_step(sweep.h, t - 1),
            at_step(sweep.h_before, t));
      reset(sweep, t, t == 0 ? sweep.initial_c : at_step(sweep.c, t - 1),
            at_step(sweep.c_before, t));
    }
    for (const CellStage& stage : stages_) {
      multiply(Transpose::second, at_step(operand_of(stage, sweep), t), weights_of(stage),
               Write::overwrite, at_step(product_of(stage, gates_, sweep), t));
      stage.forward(context_.stream(), for_the_cell(sweep), t);
    }
    if (!projects_) return;
    multiply(Transpose::second, at_step(sweep.unprojected, t), weights_[kWeightHr],
             Write::overwrite, at_step(sweep.h, t));
  }

  void backward_step(const Sweep& sweep, std::int64_t t) {
    if (projects_) {
      const Matrix& dh = sweep.dh;
      const Matrix dy = at_step(sweep.dy, t);
      const BlockCopy sum{{dh.data, dh.stride}, {dy.data, dy.stride}, dh.rows, dh.columns};
      copy_blocks(context_, {&sum, 1}, Write::add);
      multiply(Transpose::none, dy, weights_[kWeightHr], Write::overwrite, dunprojected_);
    }
    for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
      stage->backward(context_.stream(), for_the_cell(sweep), t);
      const bool to_state = stage->operand == CellStage::kState;
      multiply(Transpose::none, at_step(product_of(*stage, gates_, sweep), t), weights_of(*stage),
               to_state && !projects_ ? Write::add : Write::overwrite,
               to_state ? sweep.dh : at_step(slot_range(sweep, stage->operand + 1, 1), t));
    }
    if (!spec_.resets) return;
    for (const Matrix& each : {sweep.dh, sweep.dc}) reset(sweep, t, each, each);
  }

  /// A cell knows nothing of a projection: to it, h is its own output.
  Sweep for_the_cell(Sweep sweep) const {
    if (!projects_) return sweep;
    sweep.h = sweep.unprojected;
    sweep.dh = dunprojected_;
    sweep.dy.columns = 0;
    return sweep;
  }

  Context& context_;
  RnnSpec spec_;
  Precision precision_;
  std::vector<CellStage> stages_ = gpu_cell(spec_.cell).kernels().stages;
  std::int64_t gates_ = describe(spec_.cell).gates;
  bool projects_ = spec_.projection_size > 0;
  RnnWeights weights_;
  MatrixPool pool_{context_};
  Matrix dunprojected_ = pool_.zeros(spec_.streams, projects_ ? spec_.hidden_size : 0);
};

}  // namespace

std::unique_ptr<TimeLoop> make_stepwise_loop(Context& context, const RnnSpec& layer,
                                             Precision precision) {
  return std::make_unique<StepwiseLoop>(context, layer, precision);
}

}  // namespace cairnn::cuda
