#pragma once

#include <array>
#include <csignal>

namespace cairnn::train {

/// While one lives, SIGINT and SIGTERM ask for a clean stop and SIGUSR1 for a checkpoint. Only a
/// second SIGINT ends the process, since schedulers repeat SIGTERM. Scopes may nest, on one thread.
class SignalScope {
 public:
  SignalScope();
  ~SignalScope();
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;

  /// The signal that asked for a stop, or 0.
  static int stop_signal();
  /// True once for each SIGUSR1.
  static bool take_save_request();

 private:
  std::array<struct sigaction, 3> previous_{};
};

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
