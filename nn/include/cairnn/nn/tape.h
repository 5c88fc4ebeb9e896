#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cairnn/core/device.h"
#include "cairnn/nn/module.h"

namespace cairnn {

class Recorder;

/// Stands for a tensor on the tape that made it. A default-made one means an absent argument.
class Var {
 public:
  Var() = default;

  explicit operator bool() const { return index_ >= 0; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }

 private:
  friend class Recorder;

  Recorder* recorder_ = nullptr;
  int index_ = -1;
  Shape shape_;
  DType dtype_ = DType::f32;
};

/// What a model minimises: a mean over a whole step's predictions, on all replicas, or a weighted
/// sum of such means. Each term of a sum is also a metric: "loss_1", "loss_2" and so on.
class Loss {
 public:
  friend Loss operator+(Loss a, const Loss& b);
  friend Loss operator*(double weight, Loss loss);
  friend Loss operator*(const Loss& loss, double weight) { return weight * loss; }

 private:
  friend class Recorder;
  friend class Tape;
  struct Term {
    Var totals;  // a sum and its count
    double weight = 1;
  };

  explicit Loss(const Var& totals) : terms_{{totals}} {}

  std::vector<Term> terms_;
};

struct Scanned {
  Var y;     ///< [steps, streams, width]: the state that each step gave
  Var last;  ///< [1, streams, width]: the state after all of a sequence's steps
};

struct CtcOptions {
  std::int32_t blank = 0;
  /// Labels that cannot fit in their sequence give 0. Else they give infinity, which skips a step.
  bool zero_infinity = false;
  Var weights = {};  ///< [streams]
};

/// An operation of one's own. Its calls get tensors in `device`'s memory and queue their work on
/// `stream`; on a host device they may compute in place. An instance serves one place on one tape.
class Operation {
 public:
  virtual ~Operation() = default;

  /// The output is f32. Where it has the sizes of an input, it has that one's lengths. The padding
  /// of the inputs and of the output's gradient is 0.
  virtual Shape output_shape(std::span<const Shape> inputs) const { return inputs.front(); }
  virtual void forward(Device& device, Stream& stream, std::span<const Tensor> inputs,
                       const Tensor& output) = 0;
  /// Overwrites the gradient of each f32 input; an integer input's is absent.
  virtual void backward(Device& device, Stream& stream, std::span<const Tensor> inputs,
                        const Tensor& output, const Tensor& output_gradient,
                        std::span<const Tensor> input_gradients) = 0;
  /// True if both calls only queue work, the same each time, so that a CUDA graph can replay it.
  virtual bool capturable() const { return false; }
};

/// Records a model's operations, from which the backward pass is derived. A tape is recorded once
/// for each batch shape and mode and then replayed, which is why a warm step allocates nothing.
/// Every call throws InputError, naming the operation and the shapes, if they do not fit.
///
/// A Var knows which of its elements are padding: the steps past each sequence's length, and the
/// streams that a short batch lacks. Every operation passes that on, and leaves those elements out
/// of its sums, its gradients and its counts, whatever they hold.
///
/// A negative axis or index counts from the end. A mask or weights may be f32 or i32, and are
/// broadcast; with fewer axes, they line up by their streams if they have any.
class Tape {
 public:
  static constexpr std::int64_t kToEnd = std::numeric_limits<std::int64_t>::max();

  struct RnnLayer {
    Var weight_ih, weight_hh, bias_ih, bias_hh;
  };

  /// False for validation, scoring and sampling, where dropout does nothing.
  bool training() const;

  /// A parameter may be used any number of times: that is how weights are tied.
  Var parameter(const Parameter& parameter);

  Var constant(const Shape& shape, std::span<const float> values);
  /// Of the shape [1].
  Var constant(double value);

  // Layers. Most models reach these through cairnn/nn/layers.h.

  /// Rows of `table` [count, width] for i32 `ids`.
  Var embedding(const Var& table, const Var& ids);
  /// x weight^T + bias, over x's last axis.
  Var linear(const Var& x, const Var& weight, const Var& bias = {});
  /// Runs `layers` over x, which is [steps, streams, input] or i32 ids that stand for one-hot rows.
  /// They are layers `first_layer` onwards of the states `h` and, for an LSTM, `c`.
  Var rnn(Cell cell, const Var& x, std::span<const RnnLayer> layers, const CarriedState& h,
          const CarriedState* c, std::int64_t first_layer = 0);
  /// Over the last axis.
  Var layer_norm(const Var& x, const Var& gain = {}, const Var& bias = {}, double epsilon = 1e-5);
  /// On a tensor that has an axis of streams.
  Var dropout(const Var& x, double rate);
  /// On sequences [steps, streams, ...], with one mask a batch for all the steps of each.
  Var locked_dropout(const Var& x, double rate);
  /// On a matrix, with one mask a batch for all streams.
  Var weight_dropout(const Var& weight, double rate);

  // Element by element. Two operands are broadcast as in NumPy.

  Var unary(Unary op, const Var& x);
  Var tanh(const Var& x) { return unary(Unary::tanh, x); }
  Var sigmoid(const Var& x) { return unary(Unary::sigmoid, x); }
  Var relu(const Var& x) { return unary(Unary::relu, x); }
  Var exp(const Var& x);
  Var log(const Var& x);
  Var sqrt(const Var& x);
  Var abs(const Var& x);
  Var scale(const Var& x, double factor);
  Var binary(Binary op, const Var& a, const Var& b);
  Var add(const Var& a, const Var& b) { return binary(Binary::add, a, b); }
  Var subtract(const Var& a, const Var& b) { return binary(Binary::subtract, a, b); }
  Var multiply(const Var& a, const Var& b) { return binary(Binary::multiply, a, b); }
  Var divide(const Var& a, const Var& b);
  /// x where the mask is not 0.
  Var where(const Var& mask, const Var& x, double otherwise = 0);
  Var to_float(const Var& x);
  /// The same values, through which no gradient flows.
  Var detach(const Var& x);

  // Shapes, of f32 or i32. They refuse to cut up or merge an axis of streams that has padding.

  /// On an axis that has lengths, a negative `end` counts from each sequence's own end, and `begin`
  /// cannot be negative.
  Var slice(const Var& x, int axis, std::int64_t begin, std::int64_t end = kToEnd);
  /// An axis that has lengths must stay whole too.
  Var reshape(const Var& x, const Shape& shape);
  /// Inserts an axis of size 1, which becomes `axis`.
  Var unsqueeze(const Var& x, int axis);
  Var transpose(const Var& x, int first_axis, int second_axis);
  /// Along an axis of steps, only the last part may have lengths.
  Var concat(const std::vector<Var>& parts, int axis = -1);

  // Sequences [steps, streams, ...].

  /// i32 [streams].
  Var lengths(const Var& x);
  /// x with other lengths. Steps that it gains are 0, and with no lengths it gains all.
  Var with_lengths(const Var& x, const Var& lengths);
  /// [streams, ...]: each sequence's own last step, or 0 if it has none.
  Var last_step(const Var& x);
  /// A cell of one's own. `cell` takes one step of x, [1, streams, ...], and a state [1, streams,
  /// width], and gives the next state. It sees each sequence's own steps, the first or, `reversed`,
  /// the last first. `initial` is broadcast to a state.
  Scanned scan(const Var& x, const Var& initial,
               const std::function<Var(const Var& step, const Var& state)>& cell,
               bool reversed = false);

  // Along an axis, without padding and without the elements whose mask is 0. Of none, they give 0.

  /// These three take the axis away.
  Var sum(const Var& x, int axis, const Var& mask = {});
  Var mean(const Var& x, int axis, const Var& mask = {});
  Var max(const Var& x, int axis, const Var& mask = {});
  Var softmax(const Var& x, int axis = -1, const Var& mask = {});
  /// The i32 index of the largest value on the last axis, which it takes away.
  Var argmax(const Var& x);
  /// [..., m, k] times [..., k, n]. The leading axes are broadcast.
  Var matmul(const Var& a, const Var& b);
  /// [..., m, k] times the transpose of [..., n, k].
  Var matmul_transposed(const Var& a, const Var& b);

  Var apply(std::unique_ptr<Operation> operation, const std::vector<Var>& inputs);

  // Losses. Each is the sum of weight times loss, over the sum of the weights' absolute values. An
  // element of weight 0 is left out, even if it or its target is NaN. No gradient flows to weights.

  Loss squared_error(const Var& predictions, const Var& targets, const Var& weights = {});
  Loss absolute_error(const Var& predictions, const Var& targets, const Var& weights = {});
  /// As torch.nn.HuberLoss.
  Loss huber_error(const Var& predictions, const Var& targets, double delta = 1,
                   const Var& weights = {});
  /// Of the sigmoids of `logits`, against targets from 0 to 1.
  Loss binary_cross_entropy(const Var& logits, const Var& targets, const Var& weights = {});
  /// Of the softmax of `logits` [..., classes], against i32 targets. A negative one is left out.
  /// Logits that come straight from `linear`, and that nothing else reads, are never held whole.
  Loss cross_entropy(const Var& logits, const Var& targets, const Var& weights = {});
  Loss softmax_loss(const Var& logits, const Var& targets) {
    return cross_entropy(logits, targets);
  }
  /// As torch.nn.CTCLoss, but of `logits` [steps, streams, classes], and i32 `labels` [count,
  /// streams]. Each may have lengths.
  Loss ctc(const Var& logits, const Var& labels, const CtcOptions& options = {});
  /// A loss of one's own. A single value counts once for each of the batch's streams, so one that
  /// is a mean over them adds up rightly across replicas and short batches.
  Loss mean_loss(const Var& values, const Var& weights = {});

  // Metrics are reported beside the loss. A name is of letters, digits and underscores.

  /// The mean of `values`, counted as by mean_loss.
  void metric(const std::string& name, const Var& values, const Var& weights = {});
  /// Any one of the losses above, such as squared_error.
  void metric(const std::string& name, const Loss& loss);
  /// The share of i32 targets that have the largest logit. A negative one is left out.
  void accuracy(const std::string& name, const Var& logits, const Var& targets,
                const Var& weights = {});

 private:
  friend class Recorder;
  explicit Tape(Recorder& recorder) : recorder_(recorder) {}

  Recorder& recorder_;
};

}  // namespace cairnn
