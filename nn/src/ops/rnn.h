#pragma once

#include <array>
#include <vector>

#include "cairnn/nn/layers.h"
#include "graph/recorder.h"

namespace cairnn {

/// Some layers' call, as one plan runs it.
struct RnnUse {
  /// The call's shape, layers, lengths and mode are filled in when it is recorded.
  RnnSpec spec;
  Var x;
  std::vector<std::array<Var, kRnnWeightCount>> weights;  ///< for each direction of each layer
  RecurrentInputs inputs;
  /// If given, h and c start from these and end there, at layer `first_layer` onwards.
  std::array<const CarriedState*, 2> carried{};
  std::int64_t first_layer = 0;
};

RecurrentOutputs record_rnn(Recorder& recorder, RnnUse use);

/// Whether a stack is better recorded as a plan for each layer: to send each layer's gradients to
/// the other replicas early, or to put dropout between them.
bool runs_layer_by_layer(Recorder& recorder, const RnnUse& use, bool with_dropout);

}  // namespace cairnn
