#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/process.h"
#include "support/process_tree.h"

namespace cairnn::testing {

using Words = std::vector<std::string>;

Words operator+(Words left, const Words& right);

/// mpirun, of Open MPI 4 or 5, with the options that every test needs.
Words mpirun(const Words& options = {});

/// The environment for mpirun, and for a program that starts it. They talk over loopback alone.
ProcessOptions under_mpi(const std::filesystem::path& folder = {});

/// NAME=value, as the process was started with them.
Words environment_of(pid_t process);

/// The process of one rank among the descendants of `ancestor`, or 0.
pid_t find_rank(pid_t ancestor, int rank);

/// Signals one rank, which must be running.
void signal_rank(const Process& launcher, int rank, int signal);

/// The files that a process has mapped as shared memory. System V's segments are "/SYSV" and their
/// id.
std::vector<std::string> shared_memory_of(pid_t process);

int count_of(const std::string& text, const std::string& part);

}  // namespace cairnn::testing
