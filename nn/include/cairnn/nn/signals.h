#pragma once

#include <csignal>

namespace cairnn {

/// While one lives, SIGINT, SIGTERM, SIGHUP and SIGXCPU ask for a clean stop, and SIGUSR1 and
/// SIGUSR2 for a checkpoint. A run has one of its own; open one earlier to cover the set-up too.
///
/// Only a second SIGINT ends the process, since schedulers repeat the others. SIGPIPE just fails
/// the write, since a hang-up takes the reader of a pipe along. A program keeps its own handler for
/// any but SIGINT, SIGTERM and SIGUSR1, and an ignored SIGHUP or SIGXCPU, as under nohup, stays
/// ignored. Scopes may overlap, on any threads: the last to end puts the old handlers back.
class SignalScope {
 public:
  SignalScope();
  ~SignalScope();
  SignalScope(const SignalScope&) = delete;
  SignalScope& operator=(const SignalScope&) = delete;

  /// The signal that asked for a stop, or 0.
  static int stop_signal();
};

}  // namespace cairnn
