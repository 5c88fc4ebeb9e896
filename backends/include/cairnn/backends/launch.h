#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "cairnn/core/replicas.h"

namespace cairnn {

/// Runs this program, with the same `argv`, as `count` replicas under mpirun on this host, and
/// returns their exit code. Meanwhile SIGINT, SIGTERM, SIGUSR1 and SIGUSR2 go straight to each
/// replica, and so do SIGHUP and SIGXCPU unless they are ignored.
///
/// It returns nothing, and the caller goes on, if `count` is 1 or a launcher started this process.
/// Call it before any thread starts.
std::optional<int> launch_replicas(int count, std::span<const char* const> argv);

struct LaunchOptions {
  int replicas = 1;
  double replica_timeout = 300;  ///< the deadline of join_replicas
  /// How often to start all replicas again when one dies of a signal or falls silent. Above 0, even
  /// one replica is a process of its own, and only the last attempt's stdout is printed, at its
  /// end.
  std::int64_t max_restarts = 0;
};

/// launch_replicas and join_replicas in one, with restarts. Each replica calls `job`, and every
/// process returns the exit code. `job` must resume its work from a checkpoint, as a Trainer does.
///
/// There is no restart once a job has returned a failure, has thrown anything but ReplicaError, or
/// has been asked to stop. Under another launcher, `max_restarts` is a SharedInputError.
int run_replicas(const LaunchOptions& options, std::span<const char* const> argv,
                 const std::function<int(Control&)>& job);

/// True in one process of a job, the one that should say what all would say before they have
/// joined: the command that was typed, or else the launcher's first.
bool is_job_leader();

}  // namespace cairnn
