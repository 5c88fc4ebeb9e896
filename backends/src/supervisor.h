#pragma once

#include <csignal>
#include <span>
#include <string>

#include "processes.h"

namespace cairnn {

/// A signal's exit code is this plus its number.
inline constexpr int kSignalExit = 128;

bool asks_for_stop(int signal);

/// Empty if the replicas chose that exit code, or were stopped. Otherwise it says how they died.
std::string describe_death(int replicas, int exit_code);

/// Runs this program as replicas on this host, and delivers its own signals to them. While it lives
/// those are blocked, so none is lost between two runs.
class Supervisor {
 public:
  Supervisor();
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  /// Returns their exit code. Several run under mpirun; one needs no MPI.
  int run(int count, std::span<const char* const> argv, ChildOptions child = {});

  /// The first signal that has asked for a stop, in a run or since; or 0.
  int stop_signal();

 private:
  int watch(pid_t child, int count, int output);

  sigset_t blocked_{};
  sigset_t previous_{};
  int stop_signal_ = 0;
};

/// In a replica of a Supervisor's, with kSelfLaunched's value.
void follow_supervisor(const char* ignored);

}  // namespace cairnn
