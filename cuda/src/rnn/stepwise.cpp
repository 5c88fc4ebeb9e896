// A layer from cuBLAS products and a cell's own kernels, for what cuDNN lacks: some cells, and
// resets. Only the recurrent products stay in the time loop; the others are made once for the whole
// sequence.

#include "kernels/sequences.h"
#include "rnn/cells.h"
#include "rnn/matrix_pool.h"

namespace cairnn::cuda {
namespace {

struct StepwiseLayer final : RnnPlan {
  StepwiseLayer(Context& on, const RnnSpec& one_layer)
      : context(on), spec(one_layer), cell(gpu_cell(spec.cell).stepwise()), pool(on) {
    // A plan's first pass may already be captured, and then cannot make the scratch space grow.
    if (spec.training) {
      context.scratch<float>(column_sums_scratch(spec.steps * spec.streams, spec.gate_units()));
    }
  }

  RnnChoice choice() const override {
    return {"stepwise", context.precision(), context.would_gain_from_tf32(spec.hidden_size)};
  }
  void set_weights(std::span<const RnnWeights> given) override {
    weights = given.front();
    if (spec.one_hot) transpose(context, weights[kWeightIh], table);
  }
  std::unique_ptr<RnnPass> make_pass() override;

  const float* or_zeros(std::size_t which) const {
    return weights[which] ? weights[which].as() : zeros.data;
  }

  Context& context;
  RnnSpec spec;
  StepwiseCell cell;
  MatrixPool pool;
  Matrix zeros = pool.zeros(1, spec.gate_units());
  /// For one-hot input, weight_ih transposed.
  Matrix table = pool.zeros(spec.one_hot ? spec.input_size : 0, spec.gate_units());
  RnnWeights weights;
};

class StepwisePass final : public RnnPass {
 public:
  explicit StepwisePass(const StepwiseLayer& layer) : layer_(layer) {}

  void forward(const RnnCall& call) override {
    start_from(context_, call.initial.h, at_step(h_, 0));
    start_from(context_, call.initial.c, at_step(c_, 0));
    const Matrix from_input = slot_range(slots_, 0, gates_);
    if (spec_.one_hot) {
      look_up(context_, layer_.table, call.x, {from_input.data, from_input.stride});
    } else {
      context_.multiply(Transpose::second, call.x, weight(kWeightIh), Write::overwrite, from_input);
    }
    for (std::int64_t t = 0; t < spec_.steps; ++t) forward_step(call, t);
    copy_to(context_, h_.row_range(spec_.streams, rows_), call.y);
    copy_to(context_, at_step(c_, spec_.steps), call.last.c);
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    start_from(context_, {}, dh_);
    start_from(context_, gradients.last.c, dc_);
    for (std::int64_t t = spec_.steps - 1; t >= 0; --t) backward_step(call, t, gradients.y);
    copy_to(context_, dh_, gradients.initial.h);
    copy_to(context_, dc_, gradients.initial.c);
    if (gradients.x) {
      context_.multiply(Transpose::none, slot_range(slots_, 0, gates_), weight(kWeightIh),
                        Write::overwrite, gradients.x);
    }
    add_matrix_gradients(call.x, gradients.y, gradients.weights.front());
    add_vector_gradients(gradients.weights.front());
  }

 private:
  Matrix weight(RnnWeight which) const { return layer_.weights[which]; }
  Matrix at_step(const Matrix& sequence, std::int64_t t) const {
    return sequence.row_range(t * spec_.streams, spec_.streams);
  }
  Matrix slot_range(const Matrix& rows, std::int64_t first, std::int64_t count) const {
    return rows.column_range(first * hidden_, count * hidden_);
  }
  Matrix product_of(const StepStage& stage, const Matrix& rows) const {
    return slot_range(rows, gates_ + stage.first_gate, stage.gates);
  }
  Matrix rows_of(const StepStage& stage, const Matrix& recurrent) const {
    return recurrent.row_range(stage.first_gate * hidden_, stage.gates * hidden_);
  }
  Matrix operand_of(const StepStage& stage) const {
    return stage.operand == StepStage::kState ? h_before_ : slot_range(slots_, stage.operand, 1);
  }
  const int* resets_at(const RnnCall& call, std::int64_t t) const {
    return call.resets.as<int>() + t * spec_.streams;
  }

  Step step_at(const RnnCall& call, std::int64_t t) const {
    Step step{.streams = spec_.streams,
              .hidden = hidden_,
              .gates = gates_,
              .slots = at_step(slots_, t).data,
              .stride = slots_.stride,
              .h_before = at_step(h_before_, t).data,
              .c_before = at_step(c_before_, t).data,
              .h = projects_ ? at_step(unprojected_, t).data : at_step(h_, t + 1).data,
              .c = at_step(c_, t + 1).data,
              .bias_ih = layer_.or_zeros(kBiasIh),
              .bias_hh = layer_.or_zeros(kBiasHh),
              .lengths = call.lengths.as<int>(),
              .time = t,
              .dh = (projects_ ? dunprojected_ : dh_).data,
              .dc = dc_.data};
    for (std::size_t k = 0; k < kMostCellVectors; ++k) {
      step.vectors[k] = layer_.or_zeros(kFirstCellVector + k);
    }
    return step;
  }

  void forward_step(const RnnCall& call, std::int64_t t) {
    if (spec_.resets) {
      reset_rows(context_, resets_at(call, t), at_step(h_, t).data, at_step(h_before_, t));
      reset_rows(context_, resets_at(call, t), at_step(c_, t).data, at_step(c_before_, t));
    }
    for (const StepStage& stage : layer_.cell.stages) {
      context_.multiply(Transpose::second, at_step(operand_of(stage), t),
                        rows_of(stage, weight(kWeightHh)), Write::overwrite,
                        product_of(stage, at_step(slots_, t)));
      stage.forward(context_.stream(), step_at(call, t));
    }
    if (!projects_) return;
    context_.multiply(Transpose::second, at_step(unprojected_, t), weight(kWeightHr),
                      Write::overwrite, at_step(h_, t + 1));
  }

  // Under a projection, dy's row becomes the whole gradient of h, which that matrix's needs.
  void backward_step(const RnnCall& call, std::int64_t t, const Matrix& dy) {
    Step step = step_at(call, t);
    if (projects_) {
      const BlockCopy sum{
          {dh_.data, dh_.stride}, {at_step(dy, t).data, dy.stride}, dh_.rows, dh_.columns};
      copy_blocks(context_, {&sum, 1}, Write::add);
      context_.multiply(Transpose::none, at_step(dy, t), weight(kWeightHr), Write::overwrite,
                        dunprojected_);
    } else {
      step.dy = at_step(dy, t).data;
    }
    const Matrix slots = at_step(slots_, t);
    for (auto stage = layer_.cell.stages.rbegin(); stage != layer_.cell.stages.rend(); ++stage) {
      stage->backward(context_.stream(), step);
      const bool to_state = stage->operand == StepStage::kState;
      context_.multiply(Transpose::none, product_of(*stage, slots),
                        rows_of(*stage, weight(kWeightHh)),
                        to_state && !projects_ ? Write::add : Write::overwrite,
                        to_state ? dh_ : slot_range(slots, stage->operand + 1, 1));
    }
    if (!spec_.resets) return;
    for (const Matrix& each : {dh_, dc_}) reset_rows(context_, resets_at(call, t), each.data, each);
  }

  void add_matrix_gradients(const Tensor& x, const Tensor& dy, const RnnWeights& gradients) {
    const Matrix from_input = slot_range(slots_, 0, gates_);
    if (const Tensor& dweight = gradients[kWeightIh]; dweight && spec_.one_hot) {
      add_by_id(context_, x, {from_input.data, from_input.stride}, Table::of_columns(dweight));
    } else if (dweight) {
      context_.multiply(Transpose::first, from_input, x, Write::add, dweight);
    }
    for (const StepStage& stage : layer_.cell.stages) {
      if (!gradients[kWeightHh]) break;
      context_.multiply(Transpose::first, product_of(stage, slots_), operand_of(stage), Write::add,
                        rows_of(stage, gradients[kWeightHh]));
    }
    if (!gradients[kWeightHr]) return;
    context_.multiply(Transpose::first, dy, unprojected_, Write::add, gradients[kWeightHr]);
  }

  void add_vector_gradients(const RnnWeights& gradients) {
    const auto add_sums = [&](const Tensor& gradient, std::int64_t slot) {
      if (!gradient) return;
      add_column_sums(context_, slots_.column_range(slot * hidden_, gradient.elements()),
                      gradient.as());
    };
    add_sums(gradients[kBiasIh], layer_.cell.bias_slots[0]);
    add_sums(gradients[kBiasHh], layer_.cell.bias_slots[1]);
    for (std::size_t k = 0; k < kMostCellVectors; ++k) {
      add_sums(gradients[kFirstCellVector + k], layer_.cell.vector_slots[k]);
    }
  }

  const StepwiseLayer& layer_;
  Context& context_ = layer_.context;
  const RnnSpec& spec_ = layer_.spec;
  std::int64_t hidden_ = spec_.hidden_size, gates_ = describe(spec_.cell).gates;
  std::int64_t rows_ = spec_.steps * spec_.streams;
  std::int64_t c_width_ = describe(spec_.cell).has_cell_state ? hidden_ : 0;
  bool projects_ = spec_.projection_size > 0;

  MatrixPool pool_{context_};
  Matrix slots_ = pool_.zeros(rows_, layer_.cell.slots* hidden_);
  /// The initial state, and then each step's.
  Matrix h_ = pool_.zeros(rows_ + spec_.streams, spec_.width());
  Matrix c_ = pool_.zeros(rows_ + spec_.streams, c_width_);
  Matrix h_before_ = spec_.resets ? pool_.zeros(rows_, h_.columns) : h_.row_range(0, rows_);
  Matrix c_before_ = spec_.resets ? pool_.zeros(rows_, c_.columns) : c_.row_range(0, rows_);
  Matrix dh_ = pool_.zeros(spec_.streams, h_.columns);
  Matrix dc_ = pool_.zeros(spec_.streams, c_.columns);
  /// Under a projection, the cell's own output and its gradient.
  Matrix unprojected_ = pool_.zeros(rows_, projects_ ? hidden_ : 0);
  Matrix dunprojected_ = pool_.zeros(spec_.streams, unprojected_.columns);
};

std::unique_ptr<RnnPass> StepwiseLayer::make_pass() {
  return std::make_unique<StepwisePass>(*this);
}

}  // namespace

std::unique_ptr<RnnPlan> make_stepwise_layer(Context& context, const RnnSpec& spec) {
  return std::make_unique<StepwiseLayer>(context, spec);
}

}  // namespace cairnn::cuda
