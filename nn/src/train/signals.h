#pragma once

#include <array>

#include "cairnn/nn/signals.h"

namespace cairnn::train {

/// The signals that ask for a checkpoint and a stop. Of several, the last here is reported.
inline constexpr std::array<int, 4> kStopSignals = {SIGINT, SIGHUP, SIGXCPU, SIGTERM};

/// True once for each signal that asks for a checkpoint.
bool take_save_signal();

/// Inside a SignalScope, for a wait that may never end and leaves nothing to save: while this
/// lives, a stop signal, even an earlier one, ends the process at once with 128 + the signal.
class ExitOnStopSignal {
 public:
  ExitOnStopSignal();
  ~ExitOnStopSignal();
  ExitOnStopSignal(const ExitOnStopSignal&) = delete;
  ExitOnStopSignal& operator=(const ExitOnStopSignal&) = delete;
};

}  // namespace cairnn::train
