#pragma once

// The launcher's dealings with Linux: starting children, and finding them in /proc.

#include <sys/types.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "launcher_environment.h"

namespace cairnn {

/// Owns an open file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() { close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }

 private:
  int number_;
};

struct ChildOptions {
  EnvironmentVariables variables;  ///< over this process's own
  int output = STDOUT_FILENO;
  int errors = STDERR_FILENO;
  /// Starts it as mpirun starts a rank: outside this process group, with no signal blocked or
  /// caught. Otherwise it inherits the caller's signal mask.
  bool as_replica = false;
};

/// `program` is a path. The child dies with the calling thread, which must wait for it.
pid_t start_child(const std::string& program, std::vector<std::string> argv,
                  const ChildOptions& options);

/// Also those that have ended, until their parent has waited for them.
std::vector<pid_t> children_of(pid_t parent);

/// A suspended process counts as running.
bool is_running(pid_t process);

/// Whether `process` runs this program, and catches `signal`.
bool has_handler(pid_t process, int signal);

/// While one lives, this process inherits its descendants whose parents die.
class Orphanage {
 public:
  Orphanage();
  ~Orphanage();
  Orphanage(const Orphanage&) = delete;
  Orphanage& operator=(const Orphanage&) = delete;

  /// Kills all children that have come since its start, and theirs. When it returns they have
  /// closed their files, and so hold no lock.
  void end_all() const;

 private:
  std::vector<pid_t> earlier_children_;
  int was_reaper_ = 0;
};

}  // namespace cairnn
