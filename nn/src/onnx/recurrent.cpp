// A layer becomes ONNX's RNN, LSTM or GRU where that computes it. Other cells, projections and
// resets become a Scan over the steps, whose body spells the cell out.

#include "onnx/recurrent.h"

#include <limits>

namespace cairnn::onnx {
namespace {

using LayerWeights = std::array<Value, kRnnWeightCount>;
using State = std::array<Value, 2>;

struct NativeCell {
  std::string op;  ///< empty if there is none
  Integers gates;  ///< ours, in its order
  Values activations = {};
  std::vector<Attribute> attributes = {};
};

NativeCell native_cell(Cell cell) {
  switch (cell) {
    case Cell::rnn:
      return {"RNN", {0}};
    case Cell::rnn_relu:
      return {"RNN", {0}, {"Relu"}};
    case Cell::lstm:
      return {"LSTM", {0, 3, 1, 2}};
    case Cell::gru:
      return {"GRU", {1, 0, 2}, {}, {{"linear_before_reset", std::int64_t{1}}}};
    case Cell::gru_reset_before:
      return {"GRU", {1, 0, 2}};
    case Cell::layer_norm_lstm:
      break;
  }
  return {};
}

/// One step of a cell, in the body of a Scan.
class StepWriter {
 public:
  StepWriter(Graph& body, const RnnSpec& spec, const LayerWeights& weights)
      : g_(body), spec_(spec), w_(weights) {}

  /// x W^T + b, as the cell wants it. `side` is kWeightIh or kWeightHh.
  Value product(const Value& x, RnnWeight side) {
    const Value bare = times(x, side), &bias = w_[side == kWeightIh ? kBiasIh : kBiasHh];
    if (spec_.cell == Cell::layer_norm_lstm)
      return g_.layer_norm(bare, w_[kFirstCellVector + side], bias, kCellNormEpsilon);
    return bias.empty() ? bare : g_.add("Add", {bare, bias});
  }

  State step(const Value& a, const State& before) {
    const Value b = product(before[0], kWeightHh), sum = g_.add("Add", {a, b});
    const auto sigmoid = [&](int k) { return g_.add("Sigmoid", {gate(sum, k)}); };
    const auto gru = [&](const Value& from_state) {
      const Value n = g_.add("Tanh", {g_.add("Add", {gate(a, 2), from_state})});
      return State{g_.add("Add", {n, mul(sigmoid(1), g_.add("Sub", {before[0], n}))})};
    };
    const auto lstm = [&](const auto& before_tanh) {
      const Value c = g_.add(
          "Add", {mul(sigmoid(1), before[1]), mul(sigmoid(0), g_.add("Tanh", {gate(sum, 2)}))});
      const Value h = mul(sigmoid(3), g_.add("Tanh", {before_tanh(c)}));
      return State{spec_.projection_size > 0 ? times(h, kWeightHr) : h, c};
    };
    switch (spec_.cell) {
      case Cell::rnn:
        return {g_.add("Tanh", {sum})};
      case Cell::rnn_relu:
        return {g_.add("Relu", {sum})};
      case Cell::lstm:
        return lstm([](const Value& c) { return c; });
      case Cell::gru:
        return gru(mul(sigmoid(0), gate(b, 2)));
      case Cell::gru_reset_before:
        return gru(gate(product(mul(sigmoid(0), before[0]), kWeightHh), 2));
      case Cell::layer_norm_lstm:
        return lstm([&](const Value& c) {
          return g_.layer_norm(c, w_[kFirstCellVector + 2], w_[kFirstCellVector + 3],
                               kCellNormEpsilon);
        });
    }
    return {};
  }

 private:
  Value times(const Value& x, RnnWeight matrix) {
    return g_.add("MatMul", {x, g_.transpose(w_[matrix], {1, 0})});
  }
  Value mul(const Value& a, const Value& b) { return g_.add("Mul", {a, b}); }
  Value gate(const Value& all, int k) {
    return g_.slice(all, 1, k * spec_.hidden_size, (k + 1) * spec_.hidden_size);
  }

  Graph& g_;
  const RnnSpec& spec_;
  const LayerWeights& w_;
};

/// One layer, with all its directions.
struct LayerWriter {
  Graph& g;
  const RnnSpec& spec;
  const RecurrentCall& call;
  std::span<const LayerWeights> weights;
  Value x;
  State initial;

  int state_parts() const { return describe(spec.cell).has_cell_state ? 2 : 1; }
  std::int64_t width_of(int part) const { return part == 0 ? spec.width() : spec.hidden_size; }

  /// [directions, rows, ...], with the gates in ONNX's order.
  Value stacked(const NativeCell& native, RnnWeight which) const {
    Integers rows;
    for (const std::int64_t gate : native.gates) {
      for (std::int64_t unit = 0; unit < spec.hidden_size; ++unit)
        rows.push_back(gate * spec.hidden_size + unit);
    }
    Values each;
    for (const LayerWeights& one : weights) {
      const Value all = one[which].empty()
                            ? g.floats({std::ssize(rows)}, std::vector<float>(rows.size()))
                            : one[which];
      each.push_back(g.unsqueeze(g.add("Gather", {all, g.integers(rows)}), {0}));
    }
    return g.concat(each, 0);
  }

  RecurrentResult as_native(const NativeCell& native) const {
    std::vector<Attribute> attributes = native.attributes;
    attributes.push_back({"hidden_size", spec.hidden_size});
    attributes.push_back(
        {"direction", std::string(spec.bidirectional ? "bidirectional" : "forward")});
    if (!native.activations.empty())
      attributes.push_back({"activations", Values(weights.size(), native.activations[0])});
    // Runtimes disagree about an empty sequence, so it runs one step, which is then passed over.
    const Value lengths =
        call.lengths.empty() ? "" : g.cast(g.add("Max", {call.lengths, g.integer(1)}), kInt32);
    Values inputs{x, stacked(native, kWeightIh), stacked(native, kWeightHh),
                  g.concat({stacked(native, kBiasIh), stacked(native, kBiasHh)}, 1), lengths};
    Values outputs{g.fresh_name()};
    for (int part = 0; part < state_parts(); ++part) {
      inputs.push_back(initial[part]);
      outputs.push_back(g.fresh_name());
    }
    g.add_named(native.op, inputs, outputs, attributes);
    RecurrentResult result{
        g.add("Reshape", {g.transpose(outputs[0], {0, 2, 1, 3}),
                          g.integers({0, 0, spec.directions() * spec.width()})})};
    for (int part = 0; part < state_parts(); ++part) {
      result.last[part] = outputs[part + 1];
      if (call.lengths.empty()) continue;
      const Value has_steps = g.unsqueeze(g.add("Greater", {call.lengths, g.integer(0)}), {0, 2});
      result.last[part] = g.add("Where", {has_steps, outputs[part + 1], initial[part]});
    }
    return result;
  }

  /// bool [steps, streams, 1]. The second direction meets each reset one step earlier.
  Value reset_flags(bool reverse) const {
    Value flags = call.resets;
    if (reverse)
      flags = g.add("Pad", {g.slice(flags, 0, 1, std::numeric_limits<std::int64_t>::max()),
                            g.integers({0, 0, 1, 0})});
    return g.unsqueeze(g.cast(flags, kBool), {2});
  }

  Value running_flags() const {
    const Value steps = g.add("Range", {g.integer(0), g.squeeze(g.size_of(x, 0), 0), g.integer(1)});
    return g.add("Less", {g.unsqueeze(steps, {1, 2}), g.unsqueeze(call.lengths, {0, 2})});
  }

  RecurrentResult as_scan(std::int64_t way) const {
    Graph body(g.fresh_name() + "/");
    Values inputs, outputs;
    const auto take = [&](const Value& outer, Type type, std::int64_t width) {
      inputs.push_back(outer);
      Value inner = body.fresh_name();
      body.add_input(inner, type, {"", width});
      return inner;
    };
    const auto give = [&](const Value& inner, std::int64_t width) {
      body.add_output(body.add("Identity", {inner}), kFloat, {"", width});
      return outputs.emplace_back(g.fresh_name());
    };
    State before;
    for (int part = 0; part < state_parts(); ++part) {
      before[part] =
          take(g.squeeze(g.slice(initial[part], 0, way, way + 1), 0), kFloat, width_of(part));
    }
    const Value a =
        take(StepWriter(g, spec, weights[way]).product(x, kWeightIh), kFloat, spec.gate_units());
    const Value reset = call.resets.empty() ? "" : take(reset_flags(way == 1), kBool, 1);
    const Value running = call.lengths.empty() ? "" : take(running_flags(), kBool, 1);
    const std::int64_t scanned = std::ssize(inputs) - state_parts();

    for (int part = 0; part < state_parts() && !reset.empty(); ++part) {
      before[part] = body.add("Where", {reset, body.number(0), before[part]});
    }
    const State after = StepWriter(body, spec, weights[way]).step(a, before);
    RecurrentResult result;
    for (int part = 0; part < state_parts(); ++part) {
      result.last[part] = give(
          running.empty() ? after[part] : body.add("Where", {running, after[part], before[part]}),
          width_of(part));
    }
    result.y = give(after[0], spec.width());
    g.add_named("Scan", inputs, outputs,
                {{"body", &body},
                 {"num_scan_inputs", scanned},
                 {"scan_input_directions", Integers(scanned, way)},
                 {"scan_output_directions", Integers{way}}});
    for (int part = 0; part < state_parts(); ++part)
      result.last[part] = g.unsqueeze(result.last[part], {0});
    return result;
  }
};

Value zero_state(Graph& g, const Value& x, std::int64_t directions, std::int64_t width) {
  return g.add("ConstantOfShape",
               {g.concat({g.integers({directions}), g.size_of(x, 1), g.integers({width})}, 0)});
}

}  // namespace

RecurrentResult add_recurrent(Graph& graph, const RnnSpec& spec, const RecurrentCall& call) {
  Graph& g = graph;
  constexpr std::array<float, 2> kOffAndOn{0, 1};
  const NativeCell native = native_cell(spec.cell);
  const bool is_native = !native.op.empty() && spec.projection_size == 0 && !spec.resets;
  const std::int64_t ways = spec.directions();
  Value x = spec.one_hot
                ? g.add("OneHot", {call.x, g.integer(spec.input_size), g.floats({2}, kOffAndOn)})
                : call.x;
  std::array<Values, 2> last;
  for (std::int64_t first = 0; first < spec.layers * ways; first += ways) {
    LayerWriter layer{g, spec, call, std::span(call.weights).subspan(first, ways), x};
    for (int part = 0; part < layer.state_parts(); ++part) {
      const Value& given = call.initial[part];
      layer.initial[part] = given.empty() ? zero_state(g, x, ways, layer.width_of(part))
                                          : g.slice(given, 0, first, first + ways);
    }
    Values outputs;
    for (std::int64_t way = 0; way < (is_native ? 1 : ways); ++way) {
      const RecurrentResult result = is_native ? layer.as_native(native) : layer.as_scan(way);
      outputs.push_back(result.y);
      for (int part = 0; part < layer.state_parts(); ++part)
        last[part].push_back(result.last[part]);
    }
    x = g.concat(outputs, 2);
  }
  return {x, {g.concat(last[0], 0), last[1].empty() ? "" : g.concat(last[1], 0)}};
}

}  // namespace cairnn::onnx
