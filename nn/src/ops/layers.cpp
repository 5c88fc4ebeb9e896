// The operations behind the layers, but for the recurrent ones, and those of a user's own.

#include <cxxabi.h>

#include <cmath>
#include <cstdlib>
#include <string>

#include "cairnn/core/dropout_mask.h"
#include "ops/ops.h"

namespace cairnn {
namespace {

bool is_weight(Recorder& r, const Var& var, int rank) {
  return is_float(var) && var.shape().rank() == rank && !r.axes(var).has_padding();
}

bool drops(const Recorder& recorder, double rate) {
  if (!(rate >= 0 && rate < 1)) {
    throw InputError("dropout: the rate must be at least 0 and below 1, not " +
                     std::to_string(rate));
  }
  return recorder.training() && rate > 0;
}

/// A tensor that came without one has it where a sequence would, if the size fits. Else it is -1.
int axis_of_streams(Recorder& r, const Var& x) {
  const int axis = r.axes(x).stream_axis;
  return axis < 0 && x.shape().rank() == 3 && x.shape()[1] == r.options().streams ? 1 : axis;
}

/// The mask sees three axes: all before `axis`, `streams` of that one, and all the rest.
Var record_dropout(Recorder& r, const Var& x, int axis, bool has_streams, const DropoutMask& mask) {
  const Var y =
      r.output(x.shape(), r.axes(x), {.op = Op::opaque, .inputs = {x}, .name = "dropout"});
  const auto emit_mask = [&r, axis, has_streams, mask](const Padded& from, const Tensor& to) {
    r.emit([&r, axis, has_streams, mask, from, to] {
      const Tensor in = from.rows();
      std::array<std::int64_t, 3> sizes{1, 1, 1};
      for (int i = 0; i < in.shape.rank(); ++i)
        sizes[i < axis ? 0 : (i == axis && has_streams ? 1 : 2)] *= in.shape[i];
      const Shape masked{sizes[0], sizes[1], sizes[2]};
      r.kernels().dropout(mask, in.view(0, masked), to.view(0, masked));
    });
  };
  emit_mask(r.padded(x), r.value(y));
  r.set_derivative(y, [&r, x, emit_mask](const Tensor& dy) {
    emit_mask(r.padded(x).with(dy), dy);
    r.adopt_gradient(x, dy);
  });
  return y;
}

std::string name_of_type(const Operation& operation) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(typeid(operation).name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : typeid(operation).name();
}

/// Those of the first input with streams, as far as the output has its sizes; it may lack steps.
Axes axes_after(Recorder& r, const std::vector<Var>& inputs, const Shape& output) {
  for (const Var& input : inputs) {
    Axes axes = r.axes(input);
    Shape shape = input.shape();
    if (axes.stream_axis < 0 && !axes.has_padding()) continue;
    const auto keeps_streams = [&] {
      return axes.stream_axis < 0 || output[axes.stream_axis] == shape[axes.stream_axis];
    };
    if (axes.stream_axis == 1 && output.rank() < shape.rank() &&
        (output[0] != shape[0] || !keeps_streams())) {
      axes = ops::without_axis(axes, 0);
      shape = shape.without_axis(0);
    }
    if (!keeps_streams()) continue;
    for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
      if (output[axis] != shape[axis]) axes.lengths[axis] = {};
    }
    return axes;
  }
  return {};
}

}  // namespace

bool Tape::training() const { return recorder_.training(); }

Var Tape::parameter(const Parameter& parameter) { return recorder_.parameter(parameter); }

Var Tape::embedding(const Var& table, const Var& ids) {
  Recorder& r = recorder_;
  require(is_weight(r, table, 2) && is_ids(ids) && ids.shape().rank() >= 1 &&
              ids.shape().rank() < Shape::kMaxRank,
          "embedding: needs a table [count, width] and i32 ids of up to three axes", {table, ids});
  r.limit_ids(ids, {table.shape()[0]});
  const Var y = r.output(ids.shape().with_axis(ids.shape().rank(), table.shape()[1]), r.axes(ids),
                         {Op::embedding, {table, ids}});
  const Padded out = r.padded(y);
  r.emit([&r, rows = r.value(table), in = r.value(ids), out] {
    r.kernels().embedding(rows, out.rows_of(in), out.rows());
  });
  r.set_derivative(y, [&r, table, in = r.value(ids), out](const Tensor& dy) {
    r.emit([&r, in, dy = out.with(dy), dtable = r.gradient_to_add_to(table)] {
      r.kernels().embedding_backward(dy.rows_of(in), dy.filled_rows(), dtable);
    });
  });
  return y;
}

Var Tape::linear(const Var& x, const Var& weight, const Var& bias) {
  Recorder& r = recorder_;
  require(is_float(x) && is_weight(r, weight, 2) && x.shape().back() == weight.shape()[1] &&
              (!bias || (is_weight(r, bias, 1) && bias.shape()[0] == weight.shape()[0])),
          "linear: needs x [..., in], a weight [out, in] and a bias [out] or none",
          {x, weight, bias});
  const Padded in = r.padded(x);
  const Tensor matrix = r.value(weight), offset = r.value_if(bias);
  const auto emit_product = [&r, in, matrix, offset](const Var& y) {
    r.emit([&r, in, matrix, offset, out = r.padded(y)] {
      r.kernels().linear(in.rows(), matrix, offset, out.rows());
    });
  };
  // If a softmax loss is all that takes y, that loss computes it in blocks.
  const Var y =
      r.deferred_output(x.shape().with_back(weight.shape()[0]), ops::row_axes(r, x, "linear"),
                        {Op::linear, {x, weight, bias}}, emit_product);
  r.set_derivative(y, [&r, x, weight, bias, y, in, matrix](const Tensor& dy) {
    r.emit([&r, in, matrix, dy = r.padded(y).with(dy), dx = r.gradient_to_overwrite(x),
            dweight = r.gradient_to_add_to(weight), dbias = r.gradient_to_add_to(bias)] {
      r.kernels().linear_backward(in.filled_rows(), matrix, dy.filled_rows(), in.rows_of(dx),
                                  dweight, dbias);
    });
  });
  return y;
}

Var Tape::layer_norm(const Var& x, const Var& gain, const Var& bias, double epsilon) {
  Recorder& r = recorder_;
  const auto fits = [&](const Var& each) {
    return !each || (is_float(each) && each.shape() == Shape{x.shape().back()});
  };
  require(
      is_float(x) && is_filled(x) && fits(gain) && fits(bias) && epsilon > 0 &&
          std::isfinite(epsilon),
      "layer_norm: needs x [..., width], a gain and a bias [width] or none, and an epsilon above 0",
      {x, gain, bias});
  const auto small = static_cast<float>(epsilon);
  Var y = r.output(x.shape(), ops::row_axes(r, x, "layer_norm"), {Op::normalize, {x}, {}, {small}});
  const Padded out = r.padded(y);
  const Tensor scales = r.scratch({out.tensor.rows()});
  r.emit([&r, in = r.value(x), small, out, scales] {
    r.strided().normalize(out.rows_of(in), small, out.rows(), scales);
  });
  r.set_derivative(y, [&r, x, out, scales](const Tensor& dy) {
    r.emit([&r, out, scales, dy] {
      r.strided().normalize_backward(out.rows(), scales, out.rows_of(dy));
    });
    r.adopt_gradient(x, dy);
  });
  if (gain) y = multiply(y, gain);
  return bias ? add(y, bias) : y;
}

Var Tape::dropout(const Var& x, double rate) {
  Recorder& r = recorder_;
  const RecorderOptions& options = r.options();
  require(is_float(x), "dropout: needs an f32 tensor", {x});
  const int axis = axis_of_streams(r, x);
  require(axis >= 0 || options.streams == 1, "dropout: needs a tensor with an axis of streams",
          {x});
  if (!drops(r, rate)) return x;
  return record_dropout(r, x, axis, /*has_streams=*/true, r.next_mask(rate, options.first_stream));
}

Var Tape::locked_dropout(const Var& x, double rate) {
  Recorder& r = recorder_;
  const RecorderOptions& options = r.options();
  require(is_float(x) && x.shape().rank() > 1 &&
              (axis_of_streams(r, x) == 1 || (options.streams == 1 && x.shape()[1] == 1)),
          "locked_dropout: needs f32 sequences [steps, streams, ...]", {x});
  if (!drops(r, rate)) return x;
  return record_dropout(r, x, 1, /*has_streams=*/true,
                        r.next_mask(rate, options.first_stream, /*locked=*/true));
}

Var Tape::weight_dropout(const Var& weight, double rate) {
  require(is_weight(recorder_, weight, 2), "weight_dropout: needs a matrix", {weight});
  if (!drops(recorder_, rate)) return weight;
  return record_dropout(recorder_, weight, 1, /*has_streams=*/false, recorder_.next_mask(rate, 0));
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
  const Shape shape = op->output_shape(shapes);
  const Var y = r.output(shape, axes_after(r, inputs, shape),
                         {.op = Op::opaque, .inputs = inputs, .name = name_of_type(*op)});
  const Tensor out = r.value(y);
  const auto zero_padding = [&r](const Var& like, const Tensor& tensor) {
    if (r.axes(like).has_padding())
      r.emit([each = r.padded(like).with(tensor)] { each.filled_whole(); });
  };
  for (const Var& input : inputs) zero_padding(input, r.value(input));
  r.emit([&r, op, in, out] { op->forward(r.device(), r.device().compute_stream(), in, out); },
         op->capturable());
  r.set_derivative(y, [&r, op, inputs, in, y, out, zero_padding](const Tensor& dy) {
    std::vector<Tensor> dx;
    for (const Var& input : inputs) {
      const Tensor wanted = r.gradient_to_overwrite(input);
      dx.push_back(wanted || !is_float(input) ? wanted : r.scratch(input.shape()));
      zero_padding(input, r.value(input));
    }
    zero_padding(y, out);
    zero_padding(y, dy);
    r.emit([&r, op, in, out, dy,
            dx] { op->backward(r.device(), r.device().compute_stream(), in, out, dy, dx); },
           op->capturable());
  });
  return y;
}

}  // namespace cairnn
