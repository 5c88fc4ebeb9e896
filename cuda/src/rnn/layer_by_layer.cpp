// Lengths and directions, on top of plans that know only whole sequences running forwards. cuDNN
// reads its own lengths on the host, so a graph could not follow them from batch to batch, and its
// persistent algorithms refuse them. Here each direction of each layer gathers its sequences,
// reversed if need be and padded with zeros, and runs all steps. Padding gets no gradient, so it
// adds none to the weights.
//
// Invariant: a layer's y and dy start with a step -1 that is the initial state. So the last state
// of any sequence, even an empty one, is its step length - 1.

#include "kernels/sequences.h"
#include "rnn/cells.h"
#include "rnn/matrix_pool.h"

namespace cairnn::cuda {
namespace {

Tensor part_of(const Tensor& state, std::int64_t index) {
  if (!state) return {};
  return state.view(index * state.shape[1] * state.shape[2], {state.shape[1], state.shape[2]});
}

/// One direction of one layer, with the buffers that its plan sees.
class Direction {
 public:
  Direction(Context& context, const RnnSpec& stack, std::int64_t index, RnnPlan& plan)
      : context_(context),
        spec_(stack.layer(index / stack.directions())),
        index_(index),
        reverse_(index % stack.directions() == 1),
        pass_(plan.make_pass()) {}

  /// x and y are the call's, or those between two layers.
  void forward(const RnnCall& call, Arrangement where, const Matrix& x, const Matrix& y) {
    where.reverse = reverse_;
    gather_steps(context_, where, x, x_.data);
    if (spec_.resets)
      gather_steps(context_, where, as_column(call.resets), resets_.data, /*shift=*/1);
    start_from(context_, part_of(call.initial.h, index_), start_of(y_));
    start_from(context_, part_of(call.initial.c, index_), c_);
    pass_->forward(own_call(where));
    scatter_steps(context_, where, steps_of(y_).data, Write::overwrite, y);
    if (call.last.h) copy_last_steps(context_, last_steps(where, y_), part_of(call.last.h, index_));
    copy_to(context_, c_, part_of(call.last.c, index_));
  }

  /// dy and dx may have no data. The second direction adds to dx.
  void backward(const RnnGradients& gradients, Arrangement where, const Matrix& dy,
                const Matrix& dx) {
    where.reverse = reverse_;
    start_from(context_, {}, dy.data != nullptr ? start_of(dy_) : dy_);
    if (dy.data != nullptr) gather_steps(context_, where, dy, steps_of(dy_).data);
    if (gradients.last.h)
      add_to_last_steps(context_, part_of(gradients.last.h, index_), last_steps(where, dy_));
    start_from(context_, part_of(gradients.last.c, index_), dc_);

    const RnnCall call = own_call(where);
    const Tensor dc = tensor_of(dc_, call.initial.c.shape);
    pass_->backward(call, {.y = tensor_of(steps_of(dy_), call.y.shape),
                           .x = dx.data != nullptr ? tensor_of(dx_, call.x.shape) : Tensor{},
                           .initial = {tensor_of(dh_, call.initial.h.shape), dc},
                           .last = {{}, dc},
                           .weights = gradients.weights.subspan(index_, 1)});
    if (dx.data != nullptr) {
      scatter_steps(context_, where, dx_.data, reverse_ ? Write::add : Write::overwrite, dx);
    }
    if (gradients.initial.h) {
      const BlockCopy of_empty{
          {dy_.data, dy_.stride}, {dh_.data, dh_.stride}, dh_.rows, dh_.columns};
      copy_blocks(context_, {&of_empty, 1}, Write::add);
    }
    copy_to(context_, dh_, part_of(gradients.initial.h, index_));
    copy_to(context_, dc_, part_of(gradients.initial.c, index_));
  }

  /// Ids and flags move as the bits of floats.
  static Matrix as_column(const Tensor& integers) {
    return {integers.as(), integers.elements(), 1, 1};
  }

 private:
  Matrix start_of(const Matrix& all) const { return all.row_range(0, spec_.streams); }
  Matrix steps_of(const Matrix& all) const { return all.row_range(spec_.streams, rows_); }
  LastSteps last_steps(const Arrangement& where, const Matrix& all) const {
    return {where.lengths, steps_of(all).data, spec_.streams, /*has_start=*/true};
  }

  RnnCall own_call(const Arrangement& where) const {
    const std::int64_t steps = spec_.steps, streams = spec_.streams;
    const Tensor c = tensor_of(c_, {1, streams, c_.columns});
    const Tensor lengths{const_cast<int*>(where.lengths), DType::i32, {streams}};
    return {.x = spec_.one_hot ? tensor_of(x_, {steps, streams}, DType::i32)
                               : tensor_of(x_, {steps, streams, x_.columns}),
            .y = tensor_of(steps_of(y_), {steps, streams, y_.columns}),
            .initial = {tensor_of(y_, {1, streams, y_.columns}), c},
            .last = {{}, c},
            .lengths = spec_.ragged ? lengths : Tensor{},
            .resets = tensor_of(resets_, {steps, streams}, DType::i32)};
  }

  Context& context_;
  RnnSpec spec_;
  std::int64_t index_;
  bool reverse_;
  std::unique_ptr<RnnPass> pass_;
  std::int64_t rows_ = spec_.steps * spec_.streams;

  MatrixPool pool_{context_};
  Matrix x_ = pool_.zeros(rows_, spec_.one_hot ? 1 : spec_.input_size);
  Matrix resets_ = pool_.zeros(rows_, spec_.resets ? 1 : 0);
  Matrix y_ = pool_.zeros(spec_.streams + rows_, spec_.width());
  Matrix c_ =
      pool_.zeros(spec_.streams, describe(spec_.cell).has_cell_state ? spec_.hidden_size : 0);
  Matrix dx_ = pool_.zeros(spec_.training ? rows_ : 0, x_.columns);
  Matrix dy_ = pool_.zeros(spec_.training ? y_.rows : 0, y_.columns);
  Matrix dh_ = pool_.zeros(spec_.streams, y_.columns);
  Matrix dc_ = pool_.zeros(spec_.streams, c_.columns);
};

class LayerByLayerPass final : public RnnPass {
 public:
  LayerByLayerPass(Context& context, const RnnSpec& spec,
                   std::span<const std::unique_ptr<RnnPlan>> plans)
      : context_(context), spec_(spec) {
    directions_.reserve(plans.size());
    for (const auto& plan : plans)
      directions_.emplace_back(context, spec, std::ssize(directions_), *plan);
  }

  void forward(const RnnCall& call) override {
    require_fit(spec_, call);
    arrange_lengths(context_, arrangement_of(call), call.lengths.as<int>(), lengths_);
    const Matrix x = spec_.one_hot ? Direction::as_column(call.x) : Matrix(call.x);
    for (std::int64_t i = 0; i < std::ssize(directions_); ++i) {
      const std::int64_t layer = i / spec_.directions();
      directions_[i].forward(
          call, arrangement_of(call), layer == 0 ? x : below(layer, call),
          own_columns(i, layer + 1 == spec_.layers ? call.y : below(layer + 1, call)));
    }
  }

  void backward(const RnnCall& call, const RnnGradients& gradients) override {
    const Matrix none{nullptr, 0, 0, 0};
    const Matrix dx = gradients.x && !spec_.one_hot ? gradients.x : none;
    for (std::int64_t layer = spec_.layers - 1; layer >= 0; --layer) {
      const bool is_top = layer + 1 == spec_.layers;
      for (std::int64_t i = layer * spec_.directions(); i < (layer + 1) * spec_.directions(); ++i) {
        const Matrix dy = is_top && !gradients.y
                              ? none
                              : own_columns(i, is_top ? gradients.y : below(layer + 1, call));
        directions_[i].backward(gradients, arrangement_of(call), dy,
                                layer == 0 ? dx : below(layer, call));
      }
    }
  }

 private:
  Arrangement arrangement_of(const RnnCall& call) const {
    return {lengths_, spec_.steps, spec_.streams, call.x.shape[0], call.x.shape[1], false};
  }
  Matrix below(std::int64_t layer, const RnnCall& call) const {
    return between_[layer % 2].row_range(0, call.x.shape[0] * call.x.shape[1]);
  }
  Matrix own_columns(std::int64_t index, const Matrix& both) const {
    return both.column_range(index % spec_.directions() * spec_.width(), spec_.width());
  }
  Matrix buffer_if(bool is_needed) {
    return pool_.zeros(is_needed ? spec_.steps * spec_.streams : 0,
                       spec_.directions() * spec_.width());
  }

  Context& context_;
  const RnnSpec& spec_;
  std::vector<Direction> directions_;
  MatrixPool pool_{context_};
  int* lengths_ = static_cast<int*>(pool_.zero_bytes(spec_.streams * sizeof(int)));
  /// A layer's input, and later its gradient. Neighbouring layers take turns with the two.
  std::array<Matrix, 2> between_{buffer_if(spec_.layers > 2), buffer_if(spec_.layers > 1)};
};

class LayerByLayer final : public RnnPlan {
 public:
  LayerByLayer(Context& context, RnnSpec spec, std::vector<std::unique_ptr<RnnPlan>> plans)
      : context_(context), spec_(std::move(spec)), plans_(std::move(plans)) {}

  /// The layers may differ, and the least exact one speaks for them.
  RnnChoice choice() const override {
    for (const auto& plan : plans_) {
      if (plan->choice().algorithm.starts_with("persistent")) return plan->choice();
    }
    return plans_.front()->choice();
  }
  void set_weights(std::span<const RnnWeights> weights) override {
    for (std::size_t i = 0; i < plans_.size(); ++i) plans_[i]->set_weights(weights.subspan(i, 1));
  }
  std::unique_ptr<RnnPass> make_pass() override {
    return std::make_unique<LayerByLayerPass>(context_, spec_, plans_);
  }

 private:
  Context& context_;
  RnnSpec spec_;
  std::vector<std::unique_ptr<RnnPlan>> plans_;
};

}  // namespace

std::unique_ptr<RnnPlan> make_layer_by_layer(
    Context& context, const RnnSpec& spec,
    const std::function<std::unique_ptr<RnnPlan>(const RnnSpec&)>& make_layer) {
  if (!spec.dropout.empty()) throw InputError("a plan that runs layer by layer takes no dropout");
  std::vector<std::unique_ptr<RnnPlan>> plans;
  for (std::int64_t i = 0; i < spec.layers * spec.directions(); ++i) {
    plans.push_back(make_layer(spec.layer(i / spec.directions())));
  }
  return std::make_unique<LayerByLayer>(context, spec, std::move(plans));
}

}  // namespace cairnn::cuda
