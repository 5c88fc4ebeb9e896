#include "cairnn/nn/tape.h"

#include <string>

#include "cairnn/core/dropout_mask.h"
#include "graph/recorder.h"
#include "ops/checks.h"

namespace cairnn {
namespace {

Shape with_extra_axis(const Shape& shape, std::int64_t size) {
  if (shape.rank() == 1) return {shape[0], size};
  return {shape[0], shape[1], size};
}

bool drops(const Recorder& recorder, double rate) {
  if (!(rate >= 0 && rate < 1)) {
    throw InputError("dropout: the rate must be at least 0 and below 1, not " +
                     std::to_string(rate));
  }
  return recorder.training() && rate > 0;
}

/// `masked` is x's shape as the mask sees it.
Var record_dropout(Recorder& recorder, const Var& x, const Shape& masked, const DropoutMask& mask) {
  Kernels& kernels = recorder.kernels();
  const Var y = recorder.output(x.shape(), {x});
  recorder.emit([&kernels, mask, in = recorder.value(x).view(0, masked),
                 out = recorder.value(y).view(0, masked)] { kernels.dropout(mask, in, out); });
  recorder.set_derivative(y, [&recorder, &kernels, x, masked, mask](const Tensor& dy) {
    recorder.emit([&kernels, mask, in_place = dy.view(0, masked)] {
      kernels.dropout(mask, in_place, in_place);
    });
    recorder.adopt_gradient(x, dy);
  });
  return y;
}

}  // namespace

bool Tape::training() const { return recorder_.training(); }

Var Tape::parameter(const Parameter& parameter) { return recorder_.parameter(parameter); }

Var Tape::embedding(const Var& table, const Var& ids) {
  require(is_float(table) && table.shape().rank() == 2 && is_ids(ids) &&
              (ids.shape().rank() == 1 || ids.shape().rank() == 2),
          "embedding: needs a table [count, width] and i32 ids of one or two axes", {table, ids});
  Recorder& r = recorder_;
  r.limit_ids(ids, table.shape()[0]);
  const Var y = r.output(with_extra_axis(ids.shape(), table.shape()[1]), {table});
  r.emit([&r, rows = r.value(table), in = r.value(ids), out = r.value(y)] {
    r.kernels().embedding(rows, in, out);
  });
  r.set_derivative(y, [&r, table, in = r.value(ids)](const Tensor& dy) {
    r.emit([&r, in, dy, dtable = r.gradient_to_add_to(table)] {
      r.kernels().embedding_backward(in, dy, dtable);
    });
  });
  return y;
}

Var Tape::linear(const Var& x, const Var& weight, const Var& bias) {
  require(is_float(x) && is_float(weight) && weight.shape().rank() == 2 &&
              x.shape().back() == weight.shape()[1] &&
              (!bias || (is_float(bias) && bias.shape() == Shape{weight.shape()[0]})),
          "linear: needs x [..., in], a weight [out, in] and a bias [out] or none",
          {x, weight, bias});
  Recorder& r = recorder_;
  const Var y = r.output(x.shape().with_back(weight.shape()[0]), {x, weight, bias});
  const Tensor in = r.value(x);
  const Tensor matrix = r.value(weight);
  r.emit([&r, in, matrix, offset = bias ? r.value(bias) : Tensor{}, out = r.value(y)] {
    r.kernels().linear(in, matrix, offset, out);
  });
  r.set_derivative(y, [&r, x, weight, bias, in, matrix](const Tensor& dy) {
    r.emit([&r, in, matrix, dy, dx = r.gradient_to_overwrite(x),
            dweight = r.gradient_to_add_to(weight), dbias = r.gradient_to_add_to(bias)] {
      r.kernels().linear_backward(in, matrix, dy, dx, dweight, dbias);
    });
  });
  return y;
}

Var Tape::dropout(const Var& x, double rate) {
  const RecorderOptions& options = recorder_.options();
  require(is_float(x) && x.shape().rank() == 3 && x.shape()[1] == options.streams,
          "dropout: needs [steps, streams, features]", {x});
  if (!drops(recorder_, rate)) return x;
  return record_dropout(recorder_, x, x.shape(), recorder_.next_mask(rate, options.first_stream));
}

Var Tape::weight_dropout(const Var& weight, double rate) {
  require(is_float(weight) && weight.shape().rank() == 2, "weight_dropout: needs a matrix",
          {weight});
  if (!drops(recorder_, rate)) return weight;
  return record_dropout(recorder_, weight, {weight.shape()[0], 1, weight.shape()[1]},
                        recorder_.next_mask(rate, 0));
}

Var Tape::unary(Unary op, const Var& x) {
  require(is_float(x), "unary: needs an f32 tensor", {x});
  Recorder& r = recorder_;
  const Var y = r.output(x.shape(), {x});
  const Tensor out = r.value(y);
  r.emit([&r, op, in = r.value(x), out] { r.kernels().unary(op, in, out); });
  r.set_derivative(y, [&r, op, x, out](const Tensor& dy) {
    r.emit([&r, op, out, dy] { r.kernels().unary_backward(op, out, dy, dy); });
    r.adopt_gradient(x, dy);
  });
  return y;
}

Var Tape::binary(Binary op, const Var& a, const Var& b) {
  require(is_float(a) && is_float(b) && a.shape() == b.shape(),
          "binary: needs two f32 tensors of one shape", {a, b});
  Recorder& r = recorder_;
  const Var y = r.output(a.shape(), {a, b});
  const Tensor left = r.value(a);
  const Tensor right = r.value(b);
  r.emit([&r, op, left, right, out = r.value(y)] { r.kernels().binary(op, left, right, out); });
  r.set_derivative(y, [&r, op, a, b, left, right](const Tensor& dy) {
    r.emit([&r, op, left, right, dy, db = r.gradient_to_overwrite(b)] {
      if (op == Binary::multiply) {
        if (db) r.kernels().binary(op, dy, left, db);
        r.kernels().binary(op, dy, right, dy);
      } else if (db) {
        r.kernels().scale(op == Binary::add ? 1.0F : -1.0F, dy, db);
      }
    });
    r.adopt_gradient(a, dy);
  });
  return y;
}

Var Tape::scale(const Var& x, double factor) {
  require(is_float(x), "scale: needs an f32 tensor", {x});
  Recorder& r = recorder_;
  const auto by = static_cast<float>(factor);
  const Var y = r.output(x.shape(), {x});
  r.emit([&r, by, in = r.value(x), out = r.value(y)] { r.kernels().scale(by, in, out); });
  r.set_derivative(y, [&r, by, x](const Tensor& dy) {
    r.emit([&r, by, dy] { r.kernels().scale(by, dy, dy); });
    r.adopt_gradient(x, dy);
  });
  return y;
}

Var Tape::concat(const std::vector<Var>& parts) {
  if (parts.empty()) throw InputError("concat: needs at least one tensor");
  std::int64_t width = 0;
  for (const Var& part : parts) {
    require(is_float(part) && part.shape().with_back(0) == parts[0].shape().with_back(0),
            "concat: needs f32 tensors that differ only in their last size", {parts[0], part});
    width += part.shape().back();
  }
  Recorder& r = recorder_;
  const Var y = r.output(parts[0].shape().with_back(width), parts);
  std::int64_t column = 0;
  for (const Var& part : parts) {
    r.emit([&r, in = r.value(part), out = r.value(y), column] {
      r.kernels().copy_columns(in, 0, out, column, in.columns());
    });
    column += part.shape().back();
  }
  r.set_derivative(y, [&r, parts](const Tensor& dy) {
    std::int64_t from = 0;
    for (const Var& part : parts) {
      if (const Tensor dx = r.gradient_to_overwrite(part)) {
        r.emit([&r, dy, from, dx] { r.kernels().copy_columns(dy, from, dx, 0, dx.columns()); });
      }
      from += part.shape().back();
    }
  });
  return y;
}

Var Tape::apply(std::unique_ptr<Operation> operation, const std::vector<Var>& inputs) {
  if (!operation || inputs.empty()) throw InputError("apply: needs an operation and an input");
  Recorder& r = recorder_;
  const std::shared_ptr<Operation> op = std::move(operation);
  std::vector<Shape> shapes;
  std::vector<Tensor> in;
  for (const Var& input : inputs) {
    in.push_back(r.value(input));
    shapes.push_back(input.shape());
  }
  const Var y = r.output(op->output_shape(shapes), inputs);
  const Tensor out = r.value(y);
  r.emit([&r, op, in, out] { op->forward(r.device(), r.device().compute_stream(), in, out); },
         op->capturable());
  r.set_derivative(y, [&r, op, inputs, in, out](const Tensor& dy) {
    std::vector<Tensor> dx;
    for (const Var& input : inputs) {
      const Tensor wanted = r.gradient_to_overwrite(input);
      dx.push_back(wanted || !is_float(input) ? wanted : r.scratch(input.shape()));
    }
    r.emit([&r, op, in, out, dy,
            dx] { op->backward(r.device(), r.device().compute_stream(), in, out, dy, dx); },
           op->capturable());
  });
  return y;
}

Loss Tape::softmax_loss(const Var& logits, const Var& targets) {
  require(is_float(logits) && is_ids(targets) &&
              recorder_.value(logits).rows() == targets.shape().elements(),
          "softmax_loss: needs logits [..., classes] and an i32 target for each row",
          {logits, targets});
  Recorder& r = recorder_;
  r.limit_ids(targets, logits.shape().back(), /*may_be_negative=*/true);
  Loss loss;
  loss.totals_ = r.output({2}, {logits});
  // The fused kernel gives the gradient during the forward pass.
  const Tensor dlogits = r.training() ? r.scratch(logits.shape()) : Tensor{};
  r.emit([&r, in = r.value(logits), wanted = r.value(targets), out = r.value(loss.totals_),
          dlogits] { r.kernels().softmax_loss(in, wanted, out, dlogits); });
  r.set_derivative(loss.totals_,
                   [&r, logits, dlogits](const Tensor&) { r.adopt_gradient(logits, dlogits); });
  return loss;
}

void Tape::metric(const std::string& name, const Var& values, const Var& weights) {
  require(is_float(values) && values.shape().elements() > 0 &&
              (!weights || (is_float(weights) && weights.shape() == values.shape())),
          "metric: needs f32 values, and f32 weights of their shape or none", {values, weights});
  require_metric_name(name, recorder_.metric_names());
  recorder_.add_metric(name, weights ? binary(Binary::multiply, values, weights) : values, weights);
}

}  // namespace cairnn
