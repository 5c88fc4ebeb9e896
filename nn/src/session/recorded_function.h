#pragma once

#include "session/batch_inputs.h"
#include "session/session_state.h"

namespace cairnn {

/// A function of a batch, recorded on a session's values without dropout.
struct RecordedFunction {
  RecordedFunction(const SessionState& session, const std::vector<Field>& fields,
                   const BatchFunction& function, RecorderOptions options)
      : recorder(session.device, session.layout, session.weights, std::move(options)),
        inputs(recorder, fields) {
    if (!function) throw InputError("there is no function to run");
    Tape tape = recorder.tape();
    outputs = function(tape, recorder.batch());
    if (outputs.empty()) throw InputError("the function has no output");
    for (const auto& output : outputs) recorder.value(output.second);
  }

  /// After a run: an output's bits, with zeros for padding.
  HostArray download(const Var& output) {
    return to_host(recorder.device(), recorder.padded(output).filled_whole());
  }

  Recorder recorder;
  BatchInputs inputs;
  Outputs outputs;
};

}  // namespace cairnn
