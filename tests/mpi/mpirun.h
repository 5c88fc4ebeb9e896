#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/process.h"

namespace cairnn::testing {

using Words = std::vector<std::string>;

Words operator+(Words left, const Words& right);

/// mpirun with the options that every test needs. It listens on loopback alone.
Words mpirun(const Words& options = {});

/// The environment for mpirun, and for a program that starts it.
ProcessOptions under_mpi(const std::filesystem::path& folder = {});

/// The process of one rank among the descendants of `ancestor`, or 0.
pid_t find_rank(pid_t ancestor, int rank);

/// Signals one rank, which must be running.
void signal_rank(const Process& launcher, int rank, int signal);

pid_t parent_of(pid_t process);

/// For a process that is not the test's child. One that lives on fails the test at its time limit.
void wait_for_end(pid_t process);

int count_of(const std::string& text, const std::string& part);

}  // namespace cairnn::testing
