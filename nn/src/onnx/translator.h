#pragma once

// Turns a recording into ONNX operators. A tape has fixed shapes, so the function is recorded
// twice, with other numbers of steps and streams. A size or an index that is the same in both is a
// constant. One that differs must follow from a tensor's own size, or the export is refused: it
// would be right for one shape alone.

#include <map>

#include "graph/recorder.h"
#include "onnx/graph.h"
#include "session/session_state.h"

namespace cairnn::onnx {

class Translator {
 public:
  /// The two recordings have the same operations, in the same order.
  Translator(Graph& graph, const SessionState& session, Recorder& first, const Recorder& second)
      : g_(graph),
        session_(session),
        first_(first),
        second_(second),
        values_(first.nodes().size()) {}

  /// Its inputs and its lengths have been translated.
  void translate(int index);
  /// With `neutral` in its padding.
  Value filled(const Var& var, float neutral = 0);

  /// A carried state: the graph's input, and its layers as the calls leave them.
  struct Carried {
    Value input;
    std::map<std::int64_t, std::pair<Value, std::int64_t>> layers;  ///< by the first: values, count
  };
  std::map<const CarriedState*, Carried>& carried() { return carried_; }

  /// A node's size in both recordings.
  using Sizes = std::pair<std::int64_t, std::int64_t>;
  Sizes sizes(int index, int axis) const {
    return {first_.nodes()[index].value.shape[axis], second_.nodes()[index].value.shape[axis]};
  }

 private:
  const Value& value(const Var& var) const;
  Value fill_padding(const Value& x, const Node& like, float neutral);
  Value operator_for(int index);
  Value map_for(const Origin& origin);
  Value reduction_for(const Origin& origin);
  Value shape_for(int index, const std::vector<Var>& sources, bool keeps_places);
  /// Origin's integer number `which`, as a list of one. It may be relative to x's size on an axis.
  Value index_for(int index, int which, const Var& x, int axis);
  Value recurrent_for(int index);
  Value positions(const Value& x, int rank, int axis);
  Value along(const Value& list, int rank, int axis);

  Graph& g_;
  const SessionState& session_;
  Recorder& first_;
  const Recorder& second_;
  Values values_;
  std::map<const Parameter*, Value> parameters_;
  std::map<int, std::array<Value, 2>> last_states_;  // by the node of their call
  std::map<const CarriedState*, Carried> carried_;
};

[[noreturn]] void refuse_export(const std::string& what, const std::string& why);

}  // namespace cairnn::onnx
