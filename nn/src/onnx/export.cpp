// Session::export_onnx: the graph's inputs and outputs, and which operations it needs.

#include <fmt/core.h>

#include <set>

#include "cairnn/ckpt/run_files.h"
#include "cairnn/text/printable.h"
#include "onnx/translator.h"
#include "ops/rnn.h"
#include "session/recorded_function.h"

namespace cairnn {
namespace onnx {
namespace {

// The two recordings' streams. Their steps are as 1 to 2, so no size is taken for the other.
constexpr Translator::Sizes kStreams{7, 11};
// A shorter sequence's slices could have size 1 or be empty.
constexpr std::int64_t kFewestSteps = 8;

std::vector<Field> with_steps(std::vector<Field> fields, const OnnxOptions& options,
                              std::int64_t factor) {
  for (const std::string& name : options.fixed_steps) {
    if (std::ranges::count(fields, name, &Field::name) > 0) continue;
    throw InputError(
        fmt::format("fixed_steps names '{}', which is no field", text::printable(name)));
  }
  for (Field& field : fields) {
    if (std::ranges::count(options.fixed_steps, field.name) > 0) continue;
    field.steps *= factor * (field.steps < kFewestSteps ? kFewestSteps : 1);
  }
  return fields;
}

void require_same_operations(const Recorder& first, const Recorder& second) {
  const auto is_same = [](const Node& a, const Node& b) {
    const auto is_same_var = [](const Var& x, const Var& y) {
      return Recorder::index_of(x) == Recorder::index_of(y);
    };
    return a.origin.op == b.origin.op &&
           std::ranges::equal(a.origin.inputs, b.origin.inputs, is_same_var);
  };
  if (std::ranges::equal(first.nodes(), second.nodes(), is_same)) return;
  refuse_export("the function",
                "its operations change with the number of steps or streams, as in a loop over the "
                "steps. Name the sequences whose steps are fixed in OnnxOptions::fixed_steps");
}

/// The nodes that the outputs or a carried state draw on, in an order that has each after its own.
std::vector<int> needed_nodes(const RecordedFunction& recorded) {
  const auto& nodes = recorded.recorder.nodes();
  std::vector<bool> is_needed(nodes.size());
  const auto need = [&](const Var& var) {
    if (var) is_needed[Recorder::index_of(var)] = true;
  };
  for (const auto& output : recorded.outputs) need(output.second);
  for (std::size_t index = nodes.size(); index-- > 0;) {
    const Node& node = nodes[index];
    if (node.origin.rnn && node.origin.rnn->carried[0] != nullptr) is_needed[index] = true;
    if (!is_needed[index]) continue;
    std::ranges::for_each(node.origin.inputs, need);
    std::ranges::for_each(node.axes.lengths, need);
  }
  std::vector<int> order;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (is_needed[index]) order.push_back(index);
  }
  // A field's lengths may follow it.
  std::stable_partition(order.begin(), order.end(), [&](int index) {
    return nodes[index].origin.op == Op::input && !nodes[index].axes.has_lengths();
  });
  return order;
}

/// "h" for "rnn/h", or "rnn.h" if another state has that name too.
std::string name_of_state(const Layout& layout, const Layout::StateEntry& entry) {
  const auto has_name = [&](const Layout::StateEntry& other) {
    return other.state->name == entry.state->name;
  };
  std::string name =
      std::ranges::count_if(layout.states(), has_name) == 1 ? entry.state->name : entry.path;
  std::ranges::replace(name, '/', '.');
  return name;
}

class Exporter {
 public:
  Exporter(const SessionState& session, RecordedFunction& first, const RecordedFunction& second)
      : session_(session),
        first_(first),
        translator_(graph_, session, first.recorder, second.recorder) {}

  std::string model_bytes() {
    const std::vector<int> needed = needed_nodes(first_);
    add_inputs(needed);
    for (const int index : needed) translator_.translate(index);
    for (const auto& [name, var] : first_.outputs) {
      add_output(name, translator_.filled(var), type_of(var.dtype()),
                 dimensions_of(Recorder::index_of(var)));
    }
    for (const Layout::StateEntry& entry : session_.layout.states()) {
      if (translator_.carried().contains(entry.state)) add_last_state(*entry.state);
    }
    return graph_.model_bytes();
  }

 private:
  static Type type_of(DType dtype) { return dtype == DType::i32 ? kInt64 : kFloat; }
  static std::vector<Dimension> dimensions_of(const CarriedState& state) {
    return {state.layers, "batch", state.width};
  }

  std::vector<Dimension> dimensions_of(int index) const {
    std::vector<Dimension> dimensions;
    for (int axis = 0; axis < first_.recorder.nodes()[index].value.shape.rank(); ++axis) {
      const Translator::Sizes sizes = translator_.sizes(index, axis);
      if (sizes.first == sizes.second) {
        dimensions.emplace_back(sizes.first);
      } else {
        dimensions.emplace_back(sizes == kStreams ? "batch"
                                                  : (sizes == only_steps_ ? "steps" : ""));
      }
    }
    return dimensions;
  }

  const std::string& claim(const std::string& name) {
    if (name.empty() || name.starts_with('/') || !names_.insert(name).second) {
      refuse_export("'" + text::printable(name) + "'",
                    "each input and output needs a name of its own, which starts with no '/'");
    }
    return name;
  }

  void add_inputs(const std::vector<int>& needed) {
    const auto& nodes = first_.recorder.nodes();
    std::set<int> fields, dynamic;
    std::set<const CarriedState*> states;
    for (const int index : needed) {
      if (const auto& rnn = nodes[index].origin.rnn)
        states.insert(rnn->carried.begin(), rnn->carried.end());
      if (nodes[index].origin.op != Op::input) continue;
      fields.insert(index);
      const Translator::Sizes steps = translator_.sizes(index, 0);
      if (nodes[index].axes.stream_axis == 1 && steps.first != steps.second) dynamic.insert(index);
    }
    if (dynamic.size() == 1) only_steps_ = translator_.sizes(*dynamic.begin(), 0);
    for (const int index : fields) {
      const std::string& name = claim(nodes[index].origin.name);
      std::vector<Dimension> dimensions = dimensions_of(index);
      if (dynamic.size() > 1 && dynamic.contains(index)) dimensions[0] = name + "_steps";
      graph_.add_input(name, type_of(nodes[index].value.dtype), dimensions);
    }
    for (const Layout::StateEntry& entry : session_.layout.states()) {
      if (!states.contains(entry.state)) continue;
      const Value& name = translator_.carried()[entry.state].input =
          name_of_state(session_.layout, entry);
      graph_.add_input(claim(name), kFloat, dimensions_of(*entry.state));
    }
  }

  void add_output(const std::string& name, const Value& value, Type type,
                  const std::vector<Dimension>& dimensions) {
    graph_.add_named("Identity", {value}, {claim(name)});
    graph_.add_output(name, type, dimensions);
  }

  /// A layer that no call has used stays as it came.
  void add_last_state(const CarriedState& state) {
    const Translator::Carried& carried = translator_.carried().at(&state);
    Values parts;
    for (std::int64_t layer = 0; layer < state.layers;) {
      const auto found = carried.layers.find(layer);
      const bool is_used = found != carried.layers.end();
      parts.push_back(is_used ? found->second.first
                              : graph_.slice(carried.input, 0, layer, layer + 1));
      layer += is_used ? found->second.second : 1;
    }
    add_output(carried.input + "_out", graph_.concat(parts, 0), kFloat, dimensions_of(state));
  }

  const SessionState& session_;
  RecordedFunction& first_;
  Graph graph_{"/"};
  Translator translator_;
  Translator::Sizes only_steps_;  // if just one input has dynamic steps
  std::set<std::string> names_;
};

}  // namespace
}  // namespace onnx

void Session::export_onnx(const std::filesystem::path& file, const std::vector<Field>& fields,
                          const BatchFunction& function, const OnnxOptions& options) const {
  constexpr std::int64_t kMostValues = (std::int64_t{1} << 29) - (1 << 20);
  if (state_->layout.parameter_count() > kMostValues)
    onnx::refuse_export("the model", "one file holds at most 2 GiB");
  std::optional<RecordedFunction> first, second;
  const auto record = [&](auto& recording, std::int64_t factor, std::int64_t streams) {
    const std::vector<Field> stretched = onnx::with_steps(fields, options, factor);
    try {
      recording.emplace(*state_, stretched, function, RecorderOptions{.streams = streams});
    } catch (const InputError& error) {
      onnx::refuse_export(
          "the function",
          fmt::format("it fails with other numbers of steps and streams ({}). Name the "
                      "sequences whose steps are fixed in OnnxOptions::fixed_steps",
                      error.what()));
    }
  };
  record(first, 1, onnx::kStreams.first);
  record(second, 2, onnx::kStreams.second);
  onnx::require_same_operations(first->recorder, second->recorder);
  ckpt::replace_file(ckpt::system_files(), file,
                     onnx::Exporter(*state_, *first, *second).model_bytes());
}

}  // namespace cairnn
