#pragma once

#include <optional>
#include <span>

namespace cairnn {

/// Runs this program, with the same `argv`, as `count` replicas under mpirun on this host, and
/// returns their exit code. Meanwhile SIGINT, SIGTERM, SIGUSR1 and SIGUSR2 go straight to each
/// replica, and so do SIGHUP and SIGXCPU unless they are ignored.
///
/// It returns nothing, and the caller goes on, if `count` is 1 or a launcher started this process.
/// Call it before any thread starts.
std::optional<int> launch_replicas(int count, std::span<const char* const> argv);

/// True in one process of a job, the one that should say what all would say before they have
/// joined: the command that was typed, or else the launcher's first.
bool is_job_leader();

}  // namespace cairnn
