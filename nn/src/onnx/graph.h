#pragma once

// Writes ONNX's protocol buffers, for operator set 17. Values are known by their names.

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cairnn/core/tensor.h"

namespace cairnn::onnx {

using Value = std::string;
using Values = std::vector<Value>;
using Integers = std::vector<std::int64_t>;

enum Type : std::int64_t { kFloat = 1, kInt32 = 6, kInt64 = 7, kBool = 9 };

/// A fixed size, a name, or with an empty name one that is unknown.
using Dimension = std::variant<std::int64_t, std::string>;

class Graph;

struct Attribute {
  std::string name;
  std::variant<std::int64_t, float, std::string, Integers, Values, const Graph*> value;
};

class Graph {
 public:
  /// The names that it makes start with `prefix`, which no other graph of the model has.
  explicit Graph(std::string prefix) : prefix_(std::move(prefix)) {}

  Value fresh_name() { return prefix_ + std::to_string(names_++); }
  Value add(const std::string& op, const Values& inputs,
            const std::vector<Attribute>& attributes = {});
  void add_named(const std::string& op, const Values& inputs, const Values& outputs,
                 const std::vector<Attribute>& attributes = {});

  /// With no name, it makes one.
  Value floats(const Shape& shape, std::span<const float> values, const Value& name = {});
  Value number(float value) { return floats({}, {&value, 1}); }
  Value integers(const Integers& values);
  Value integer(std::int64_t value);

  Value unsqueeze(const Value& x, const Integers& axes) {
    return add("Unsqueeze", {x, integers(axes)});
  }
  Value squeeze(const Value& x, std::int64_t axis) { return add("Squeeze", {x, integers({axis})}); }
  Value cast(const Value& x, Type to) { return add("Cast", {x}, {{"to", std::int64_t{to}}}); }
  Value concat(const Values& parts, std::int64_t axis);
  Value transpose(const Value& x, const Integers& order) {
    return add("Transpose", {x}, {{"perm", order}});
  }
  Value slice(const Value& x, std::int64_t axis, std::int64_t begin, std::int64_t end);
  /// The size of one axis, as a list of one.
  Value size_of(const Value& x, std::int64_t axis) {
    return add("Shape", {x}, {{"start", axis}, {"end", axis + 1}});
  }
  /// Over the last axis. The bias may be empty.
  Value layer_norm(const Value& x, const Value& gain, const Value& bias, float epsilon);

  void add_input(const Value& name, Type type, const std::vector<Dimension>& shape);
  void add_output(const Value& name, Type type, const std::vector<Dimension>& shape);

  /// A GraphProto, and a ModelProto that holds it.
  std::string bytes() const;
  std::string model_bytes() const;

 private:
  Value add_tensor(Type type, const Shape& shape, std::span<const std::byte> data, Value name);

  std::string prefix_;
  std::int64_t names_ = 0;
  std::string fields_;
};

}  // namespace cairnn::onnx
