#pragma once

#include <span>
#include <vector>

#include "graph/recorder.h"

namespace cairnn {

/// Tape::rnn as one plan, with RnnSpec's `dropout` between its layers.
Var record_rnn_stack(Recorder& recorder, Cell cell, const Var& x,
                     std::span<const Tape::RnnLayer> layers, const CarriedState& h,
                     const CarriedState* c, std::int64_t first_layer,
                     std::vector<DropoutMask> dropout);

/// Whether a stack is better recorded as a plan for each layer: to send each layer's gradients to
/// the other replicas early, or to put dropout between them.
bool runs_layer_by_layer(Recorder& recorder, Cell cell, bool with_dropout);

}  // namespace cairnn
