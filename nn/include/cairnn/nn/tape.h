#pragma once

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

  int index_ = -1;
  Shape shape_;
  DType dtype_ = DType::f32;
};

/// What a model minimises. The trainer takes its mean over a whole step's predictions.
class Loss {
 private:
  friend class Recorder;
  friend class Tape;
  Loss() = default;

  Var totals_;
};

/// An operation of one's own. Its calls get tensors in `device`'s memory and queue their work on
/// `stream`; on a host device they may compute in place. An instance serves one place on one tape.
class Operation {
 public:
  virtual ~Operation() = default;

  /// The output is f32.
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
class Tape {
 public:
  struct RnnLayer {
    Var weight_ih, weight_hh, bias_ih, bias_hh;
  };

  /// False for validation, scoring and sampling, where dropout does nothing.
  bool training() const;

  /// A parameter may be used any number of times: that is how weights are tied.
  Var parameter(const Parameter& parameter);

  /// Rows of `table` [count, width] for i32 `ids`.
  Var embedding(const Var& table, const Var& ids);
  /// x weight^T + bias, over x's last axis.
  Var linear(const Var& x, const Var& weight, const Var& bias = {});
  /// Runs `layers` over x, which is [steps, streams, input] or i32 ids that stand for one-hot rows.
  /// They are layers `first_layer` onwards of the states `h` and, for an LSTM, `c`.
  Var rnn(Cell cell, const Var& x, std::span<const RnnLayer> layers, const CarriedState& h,
          const CarriedState* c, std::int64_t first_layer = 0);

  /// On [steps, streams, features].
  Var dropout(const Var& x, double rate);
  /// On a matrix, with one mask a batch for all streams.
  Var weight_dropout(const Var& weight, double rate);

  Var unary(Unary op, const Var& x);
  Var binary(Binary op, const Var& a, const Var& b);
  Var add(const Var& a, const Var& b) { return binary(Binary::add, a, b); }
  Var scale(const Var& x, double factor);
  /// Along the last axis.
  Var concat(const std::vector<Var>& parts);
  Var apply(std::unique_ptr<Operation> operation, const std::vector<Var>& inputs);

  /// Cross-entropy against i32 `targets`, of which negative ones are left out.
  Loss softmax_loss(const Var& logits, const Var& targets);

  /// Reports the mean of `values`, or their mean with `weights` of the same shape, beside the loss.
  /// The name is of letters, digits and underscores. No gradient flows through it.
  void metric(const std::string& name, const Var& values, const Var& weights = {});

 private:
  friend class Recorder;
  explicit Tape(Recorder& recorder) : recorder_(recorder) {}

  Recorder& recorder_;
};

}  // namespace cairnn
