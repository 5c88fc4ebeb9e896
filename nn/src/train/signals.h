#pragma once

#include <array>
#include <csignal>
#include <map>

namespace cairnn::train {

/// The signals that ask for a checkpoint and a stop. Of several, the last here is reported.
inline constexpr std::array<int, 4> kStopSignals = {SIGINT, SIGHUP, SIGXCPU, SIGTERM};

/// While one lives, those ask for a clean stop, and SIGUSR1 and SIGUSR2 for a checkpoint. Only a
/// second SIGINT ends the process, since schedulers repeat the others. SIGPIPE just fails the
/// write, since a hang-up takes the reader of a pipe along. A program keeps its own handler for any
/// but SIGINT, SIGTERM and SIGUSR1, and an ignored SIGHUP or SIGXCPU, as under nohup, stays
/// ignored. Scopes may nest, on one thread.
class SignalScope {
 public:
  SignalScope();
  ~SignalScope();
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;

  /// The signal that asked for a stop, or 0.
  static int stop_signal();
  /// True once for each request.
  static bool take_save_request();

 private:
  std::map<int, struct sigaction> previous_;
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
