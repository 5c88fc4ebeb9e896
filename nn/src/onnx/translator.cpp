#include "onnx/translator.h"

#include <fmt/core.h>

#include <numeric>

#include "onnx/recurrent.h"
#include "ops/rnn.h"

namespace cairnn::onnx {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr const char* kDependsOnShape =
    "it changes with the number of steps or streams in a way that the export cannot follow. Give a "
    "constant the size 1 for the streams, or name a sequence whose steps are fixed in "
    "OnnxOptions::fixed_steps";

Integers swapped_axes(int rank, std::int64_t a, std::int64_t b) {
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return order;
}

}  // namespace

void refuse_export(const std::string& what, const std::string& why) {
  throw InputError(fmt::format("{} cannot be exported to ONNX: {}", what, why));
}

const Value& Translator::value(const Var& var) const {
  static const Value absent;
  return var ? values_[Recorder::index_of(var)] : absent;
}

/// A list, along one axis of a tensor of that rank.
Value Translator::along(const Value& list, int rank, int axis) {
  Integers others;
  for (int each = 0; each < rank; ++each) {
    if (each != axis) others.push_back(each);
  }
  return others.empty() ? list : g_.unsqueeze(list, others);
}

Value Translator::positions(const Value& x, int rank, int axis) {
  return along(g_.add("Range", {g_.integer(0), g_.squeeze(g_.size_of(x, axis), 0), g_.integer(1)}),
               rank, axis);
}

Value Translator::fill_padding(const Value& x, const Node& like, float neutral) {
  const int rank = like.value.shape.rank();
  Value result = x;
  for (int axis = 0; axis < rank; ++axis) {
    const Var& lengths = like.axes.lengths[axis];
    if (!lengths) continue;
    const Value is_kept = g_.add(
        "Less", {positions(x, rank, axis), along(value(lengths), rank, like.axes.stream_axis)});
    result = g_.add("Where", {is_kept, result,
                              like.value.dtype == DType::i32 ? g_.integer(0) : g_.number(neutral)});
  }
  return result;
}

Value Translator::filled(const Var& var, float neutral) {
  return fill_padding(value(var), first_.node(var), neutral);
}

void Translator::translate(int index) {
  const Node& node = first_.nodes()[index];
  if (node.origin.floats != second_.nodes()[index].origin.floats) {
    refuse_export(node.origin.op == Op::constant ? "constant" : "scale", kDependsOnShape);
  }
  values_[index] = operator_for(index);
  const bool makes_padding = node.origin.op == Op::input || node.origin.op == Op::repad;
  if (node.value.dtype == DType::i32 && makes_padding)
    values_[index] = fill_padding(values_[index], node, 0);
}

// A size that changes is taken from a source that has it: on the same axis if the operation keeps
// the axes in their places, and else on the next one in order.
Value Translator::shape_for(int index, const std::vector<Var>& sources, bool keeps_places) {
  Values list;
  int next = 0, unknown = 0;
  for (int axis = 0; axis < first_.nodes()[index].value.shape.rank(); ++axis) {
    const Sizes wanted = sizes(index, axis);
    Value size = wanted.first == wanted.second ? g_.integers({wanted.first}) : "";
    for (const Var& source : sources) {
      const int end = keeps_places ? axis + 1 : source.shape().rank();
      for (int from = keeps_places ? axis : next; size.empty() && from < end; ++from) {
        if (sizes(Recorder::index_of(source), from) != wanted) continue;
        size = g_.size_of(value(source), from);
        next = from + 1;
      }
    }
    if (size.empty() && (keeps_places || ++unknown > 1)) refuse_export("reshape", kDependsOnShape);
    list.push_back(size.empty() ? g_.integers({-1}) : size);
  }
  return g_.concat(list, 0);
}

Value Translator::index_for(int index, int which, const Var& x, int axis) {
  const std::int64_t first = first_.nodes()[index].origin.integers[which];
  const std::int64_t second = second_.nodes()[index].origin.integers[which];
  if (first == second) return g_.integers({first});
  const Sizes size = sizes(Recorder::index_of(x), axis);
  if (first - size.first != second - size.second) refuse_export("slice", kDependsOnShape);
  return g_.add("Add", {g_.size_of(value(x), axis), g_.integers({first - size.first})});
}

Value Translator::map_for(const Origin& origin) {
  static const std::map<Map, const char*> direct{
      {Map::add, "Add"}, {Map::subtract, "Sub"}, {Map::multiply, "Mul"}, {Map::divide, "Div"},
      {Map::exp, "Exp"}, {Map::log, "Log"},      {Map::sqrt, "Sqrt"},    {Map::abs, "Abs"}};
  const auto op = static_cast<Map>(origin.integers[0]);
  Values in;
  for (const Var& input : origin.inputs) in.push_back(value(input));
  const auto is_zero = [&] { return g_.add("Equal", {in[1], g_.number(0)}); };
  if (op == Map::scale) return g_.add("Mul", {in[0], g_.number(origin.floats[0])});
  if (op == Map::from_integer) return g_.cast(in[0], kFloat);
  if (op == Map::keep) return g_.add("Where", {is_zero(), g_.number(origin.floats[0]), in[0]});
  if (op == Map::divide_or_zero)
    return g_.add("Where", {is_zero(), g_.number(0), g_.add("Div", in)});
  // The others are parts of losses, whose values are no Vars.
  return g_.add(direct.at(op), in);
}

Value Translator::reduction_for(const Origin& origin) {
  const Integers axes(origin.integers.begin() + 2, origin.integers.end());
  if (origin.integers[1] != 0)
    return g_.add("ReduceMean", {filled(origin.inputs[0])}, {{"axes", axes}});
  if (static_cast<Reduction>(origin.integers[0]) == Reduction::sum) {
    return g_.add("ReduceSum", {filled(origin.inputs[0]), g_.integers(axes)});
  }
  const Value most =
      g_.add("ReduceMax", {filled(origin.inputs[0], kMinusInfinity)}, {{"axes", axes}});
  return g_.add("Where", {g_.add("Equal", {most, g_.number(kMinusInfinity)}), g_.number(0), most});
}

Value Translator::recurrent_for(int index) {
  const Node& node = first_.nodes()[index];
  const RnnUse& use = *node.origin.rnn;
  RecurrentCall call{.x = filled(use.x),
                     .initial = {value(use.inputs.initial.h), value(use.inputs.initial.c)},
                     .lengths = value(node.axes.lengths[0])};
  if (use.inputs.resets) {
    call.resets =
        fill_padding(value(use.inputs.resets),
                     {.value = first_.node(use.inputs.resets).value, .axes = node.axes}, 0);
  }
  for (const auto& layer : use.weights) {
    std::ranges::transform(layer, call.weights.emplace_back().begin(),
                           [&](const Var& var) { return value(var); });
  }
  for (int part = 0; part < 2; ++part) {
    if (use.carried[part] == nullptr || !call.initial[part].empty()) continue;
    call.initial[part] = g_.slice(carried_.at(use.carried[part]).input, 0, use.first_layer,
                                  use.first_layer + use.spec.layers);
  }
  const RecurrentResult result = add_recurrent(g_, use.spec, call);
  for (int part = 0; part < 2; ++part) {
    if (use.carried[part] != nullptr)
      carried_.at(use.carried[part]).layers[use.first_layer] = {result.last[part], use.spec.layers};
  }
  last_states_[index] = result.last;
  return result.y;
}

Value Translator::operator_for(int index) {
  const Node& node = first_.nodes()[index];
  const Origin& origin = node.origin;
  const std::vector<Var>& in = origin.inputs;
  const int rank = node.value.shape.rank();
  const auto axis = [&] { return static_cast<int>(origin.integers[0]); };
  switch (origin.op) {
    case Op::input:
      return origin.name;
    case Op::parameter: {
      Value& known = parameters_[node.parameter];
      const std::string name = "/parameters/" + session_.layout.entry(*node.parameter).path;
      if (known.empty())
        known = g_.floats(node.value.shape, to_host(session_.device, node.value).values, name);
      return known;
    }
    case Op::constant:
      return g_.floats(node.value.shape, origin.floats);
    case Op::embedding:
      return g_.add("Gather", {value(in[0]), value(in[1])});
    case Op::linear: {
      const Value product = g_.add("MatMul", {value(in[0]), g_.transpose(value(in[1]), {1, 0})});
      return in[2] ? g_.add("Add", {product, value(in[2])}) : product;
    }
    case Op::normalize: {
      const std::vector<float> ones(node.value.columns(), 1);
      return g_.layer_norm(value(in[0]), g_.floats({std::ssize(ones)}, ones), "", origin.floats[0]);
    }
    case Op::unary: {
      const auto op = static_cast<Unary>(origin.integers[0]);
      return g_.add(op == Unary::tanh ? "Tanh" : (op == Unary::relu ? "Relu" : "Sigmoid"),
                    {value(in[0])});
    }
    case Op::map:
      return map_for(origin);
    case Op::view:
      return g_.add("Reshape", {value(in[0]), shape_for(index, in, /*keeps_places=*/false)});
    case Op::transpose:
      return g_.transpose(value(in[0]), swapped_axes(rank, origin.integers[0], origin.integers[1]));
    case Op::slice:
      return g_.add("Slice", {value(in[0]), index_for(index, 1, in[0], axis()),
                              index_for(index, 2, in[0], axis()), g_.integers({axis()})});
    case Op::concat: {
      Values parts;
      for (const Var& part : in) parts.push_back(value(part));
      return g_.concat(parts, axis());
    }
    case Op::broadcast:
      return g_.add("Expand", {value(in[0]), shape_for(index, in, /*keeps_places=*/true)});
    case Op::repad:
      return filled(in[0]);
    case Op::full_lengths:
      return g_.add("Expand", {g_.size_of(value(in[0]), 0), g_.size_of(value(in[0]), 1)});
    case Op::cut_lengths: {
      const Value left = g_.add(
          "Sub", {g_.add("Min", {value(in[0]), value(in[1])}), index_for(index, 1, in[2], axis())});
      return g_.add("Min",
                    {g_.add("Max", {left, g_.integer(0)}), index_for(index, 2, in[2], axis())});
    }
    case Op::ones:
      return g_.add("Expand", {g_.number(1), shape_for(index, in, /*keeps_places=*/true)});
    case Op::last_step: {
      const Value last = g_.add("Sub", {value(first_.axes(in[0]).lengths[0]), g_.integer(1)});
      const Value is_last =
          g_.add("Equal", {positions(value(in[0]), rank + 1, 0), along(last, rank + 1, 1)});
      const Value only = g_.add("Where", {is_last, value(in[0]), g_.number(0)});
      return g_.add("ReduceSum", {only, g_.integers({0})}, {{"keepdims", std::int64_t{0}}});
    }
    case Op::reduce:
      return reduction_for(origin);
    case Op::softmax: {
      const Value scores = filled(in[0], kMinusInfinity);
      return g_.add("Where", {g_.add("Equal", {scores, g_.number(kMinusInfinity)}), g_.number(0),
                              g_.add("Softmax", {scores}, {{"axis", origin.integers[0]}})});
    }
    case Op::argmax:
      return g_.add("ArgMax", {filled(in[0], kMinusInfinity)},
                    {{"axis", std::int64_t{-1}},
                     {"keepdims", std::int64_t{in[0].shape().rank() == 1 ? 1 : 0}}});
    case Op::matmul: {
      const Value b = filled(in[1]);
      return g_.add(
          "MatMul",
          {filled(in[0]),
           origin.integers[0] != 0 ? g_.transpose(b, swapped_axes(rank, rank - 2, rank - 1)) : b});
    }
    case Op::rnn:
      return recurrent_for(index);
    case Op::rnn_state:
      return last_states_.at(Recorder::index_of(in[0])).at(origin.integers[0]);
    case Op::opaque:
      break;
  }
  refuse_export("the operation " + origin.name, "it is not made of the tape's own operations");
}

}  // namespace cairnn::onnx
