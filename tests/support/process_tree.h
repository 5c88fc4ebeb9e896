#pragma once

// What /proc says of the processes that a test has started.

#include <sys/types.h>

#include <string>
#include <vector>

namespace cairnn::testing {

/// Its children come before theirs.
std::vector<pid_t> descendants_of(pid_t ancestor);

pid_t parent_of(pid_t process);
/// Any child of the process, or 0.
pid_t child_of(pid_t process);

/// For a process that is not the test's child. One that lives on fails the test at its time limit.
void wait_for_end(pid_t process);

/// A line for each thread of the process and of its descendants: its state, and what it waits for.
std::string describe_tree(pid_t root);

}  // namespace cairnn::testing
