// The numbers of the fields are those of onnx.proto.

#include "onnx/graph.h"

#include <protozero/pbf_writer.hpp>

namespace cairnn::onnx {
namespace {

using protozero::pbf_writer;

struct AttributeWriter {
  enum Kind { kOneFloat = 1, kOneInteger = 2, kText = 3, kGraph = 5, kIntegers = 7, kTexts = 8 };

  Kind operator()(float value) { return to.add_float(2, value), kOneFloat; }
  Kind operator()(std::int64_t value) { return to.add_int64(3, value), kOneInteger; }
  Kind operator()(const std::string& value) { return to.add_string(4, value), kText; }
  Kind operator()(const Graph* value) { return to.add_message(6, value->bytes()), kGraph; }
  Kind operator()(const Integers& values) {
    for (const std::int64_t value : values) to.add_int64(8, value);
    return kIntegers;
  }
  Kind operator()(const Values& values) {
    for (const std::string& value : values) to.add_string(9, value);
    return kTexts;
  }

  pbf_writer& to;
};

// A nested writer drops a message that is empty, but an unknown dimension is one.
std::string value_info(const Value& name, Type type, const std::vector<Dimension>& shape) {
  std::string dimensions, tensor, wrapped, info;
  for (const Dimension& each : shape) {
    std::string dimension;
    if (const auto* size = std::get_if<std::int64_t>(&each))
      pbf_writer(dimension).add_int64(1, *size);
    if (const auto* text = std::get_if<std::string>(&each); text != nullptr && !text->empty()) {
      pbf_writer(dimension).add_string(2, *text);
    }
    pbf_writer(dimensions).add_message(1, dimension);
  }
  pbf_writer(tensor).add_int64(1, type);
  pbf_writer(tensor).add_message(2, dimensions);
  pbf_writer(wrapped).add_message(1, tensor);
  pbf_writer(info).add_string(1, name);
  pbf_writer(info).add_message(2, wrapped);
  return info;
}

}  // namespace

Value Graph::add(const std::string& op, const Values& inputs,
                 const std::vector<Attribute>& attributes) {
  Value output = fresh_name();
  add_named(op, inputs, {output}, attributes);
  return output;
}

void Graph::add_named(const std::string& op, const Values& inputs, const Values& outputs,
                      const std::vector<Attribute>& attributes) {
  pbf_writer graph(fields_), node(graph, 1);
  for (const Value& input : inputs) node.add_string(1, input);
  for (const Value& output : outputs) node.add_string(2, output);
  node.add_string(4, op);
  for (const Attribute& each : attributes) {
    pbf_writer attribute(node, 5);
    attribute.add_string(1, each.name);
    attribute.add_int64(20, std::visit(AttributeWriter{attribute}, each.value));
  }
}

Value Graph::add_tensor(Type type, const Shape& shape, std::span<const std::byte> data,
                        Value name) {
  if (name.empty()) name = fresh_name();
  pbf_writer graph(fields_), tensor(graph, 5);
  for (const std::int64_t size : shape) tensor.add_int64(1, size);
  tensor.add_int64(2, type);
  tensor.add_string(8, name);
  tensor.add_bytes(9, reinterpret_cast<const char*>(data.data()), data.size());
  return name;
}

Value Graph::floats(const Shape& shape, std::span<const float> values, const Value& name) {
  return add_tensor(kFloat, shape, std::as_bytes(values), name);
}

Value Graph::integers(const Integers& values) {
  return add_tensor(kInt64, {std::ssize(values)}, std::as_bytes(std::span(values)), {});
}

Value Graph::integer(std::int64_t value) {
  return add_tensor(kInt64, {}, std::as_bytes(std::span(&value, 1)), {});
}

Value Graph::concat(const Values& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", axis}});
}

Value Graph::slice(const Value& x, std::int64_t axis, std::int64_t begin, std::int64_t end) {
  return add("Slice", {x, integers({begin}), integers({end}), integers({axis})});
}

Value Graph::layer_norm(const Value& x, const Value& gain, const Value& bias, float epsilon) {
  return add("LayerNormalization", bias.empty() ? Values{x, gain} : Values{x, gain, bias},
             {{"epsilon", epsilon}});
}

void Graph::add_input(const Value& name, Type type, const std::vector<Dimension>& shape) {
  pbf_writer(fields_).add_message(11, value_info(name, type, shape));
}

void Graph::add_output(const Value& name, Type type, const std::vector<Dimension>& shape) {
  pbf_writer(fields_).add_message(12, value_info(name, type, shape));
}

std::string Graph::bytes() const {
  std::string all = fields_;
  pbf_writer(all).add_string(2, prefix_);
  return all;
}

std::string Graph::model_bytes() const {
  constexpr std::int64_t kFormatVersion = 8, kOperatorSet = 17;
  std::string all, operators;
  pbf_writer(operators).add_int64(2, kOperatorSet);
  pbf_writer model(all);
  model.add_int64(1, kFormatVersion);
  model.add_string(2, "cairnn");
  model.add_message(7, bytes());
  model.add_message(8, operators);
  return all;
}

}  // namespace cairnn::onnx
