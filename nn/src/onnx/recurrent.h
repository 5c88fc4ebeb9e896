#pragma once

#include "cairnn/core/rnn_plan.h"
#include "onnx/graph.h"

namespace cairnn::onnx {

/// A recurrent call, in ONNX's values. Those that are absent are empty.
struct RecurrentCall {
  Value x;  ///< zero in padding, as the resets are
  std::vector<std::array<Value, kRnnWeightCount>> weights;
  std::array<Value, 2> initial;  ///< h and c
  Value lengths, resets;
};

struct RecurrentResult {
  Value y;
  std::array<Value, 2> last;
};

RecurrentResult add_recurrent(Graph& graph, const RnnSpec& spec, const RecurrentCall& call);

}  // namespace cairnn::onnx
