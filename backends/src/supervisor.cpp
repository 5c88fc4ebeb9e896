// mpirun answers SIGINT, SIGTERM and SIGHUP by killing its ranks within two seconds and exiting 1,
// which is no clean stop. So it runs as a child with the signals blocked, and this process delivers
// them. A signal to the whole process group then acts once, since each rank has a group of its own.

#include "supervisor.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <vector>

#include "mpirun.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

bool asks_for_save(int signal) { return signal == SIGUSR1 || signal == SIGUSR2; }

/// As under nohup. SIGINT does not count, since a shell ignores it in every background job.
bool is_ignored(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return (signal == SIGHUP || signal == SIGXCPU) && action.sa_handler == SIG_IGN;
}

/// Replicas start with the default actions, so they are told these numbers.
std::string ignored_signals() {
  std::string numbers;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (is_ignored(signal)) numbers += fmt::format("{} ", signal);
  }
  return numbers;
}

/// Ctrl-Z reaches only this process. mpirun does the same for its ranks.
void suspend_with(pid_t replica) {
  kill(replica, SIGSTOP);
  raise(SIGSTOP);
  kill(replica, SIGCONT);
}

/// Whether a write would wait for the reader, such as a pager.
bool is_full(int stream) {
  pollfd request{.fd = stream, .events = POLLOUT};
  return poll(&request, 1, 0) == 0;
}

/// The replicas keep each other to a deadline. This keeps mpirun to one while it has none of them.
class MpirunDeadline {
 public:
  MpirunDeadline(pid_t mpirun, int output) : mpirun_(mpirun), output_(output) {}

  void count_second() {
    if (has_replica() || is_full(output_) || is_full(STDERR_FILENO)) {
      idle_seconds_ = 0;
    } else if (++idle_seconds_ == (replica_ == 0 ? kSecondsToStart : kSecondsToEnd)) {
      std::fprintf(stderr, "warning: mpirun has hung for %d s without a replica, and is killed\n",
                   idle_seconds_);
      kill(mpirun_, SIGKILL);
    }
  }

 private:
  static constexpr int kSecondsToStart = 120;
  static constexpr int kSecondsToEnd = 10;

  /// A search of all processes is slow on a large host, so the one that it finds is remembered.
  bool has_replica() {
    if (is_running(replica_)) return true;
    const std::vector<pid_t> children = children_of(mpirun_);
    const auto found = std::ranges::find_if(children, is_running);
    if (found != children.end()) replica_ = *found;
    return found != children.end();
  }

  pid_t mpirun_;
  int output_;
  pid_t replica_ = 0;
  int idle_seconds_ = 0;
};

}  // namespace

bool asks_for_stop(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGXCPU;
}

std::string describe_death(int replicas, int exit_code) {
  const int signal = exit_code - kSignalExit;
  if (exit_code <= 2 || asks_for_stop(signal)) return "";
  return fmt::format(
      "{} died ({})", replicas > 1 ? "a replica or mpirun" : "the training process",
      signal > 0 && signal < NSIG ? strsignal(signal) : fmt::format("exit code {}", exit_code));
}

Supervisor::Supervisor() {
  sigemptyset(&blocked_);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (asks_for_stop(signal) || asks_for_save(signal)) sigaddset(&blocked_, signal);
  }
  sigaddset(&blocked_, SIGCHLD);
  // The replicas must finish their save though nobody reads the output any more.
  sigaddset(&blocked_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &blocked_, &previous_);
}

Supervisor::~Supervisor() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

int Supervisor::run(int count, std::span<const char* const> argv, ChildOptions child) {
  child.variables.emplace_back(kSelfLaunched, ignored_signals());
  if (count > 1) {
    mpi_plugin();  // What is missing is said once, not by every replica.
    const Mpirun mpirun = start_mpirun(count, argv, child);
    return watch(mpirun.id, count, child.output);
  }
  sigaddset(&blocked_, SIGTSTP);
  pthread_sigmask(SIG_BLOCK, &blocked_, nullptr);
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  child.as_replica = true;
  return watch(start_child(self, {argv.begin(), argv.end()}, child), count, child.output);
}

int Supervisor::watch(pid_t child, int count, int output) {
  MpirunDeadline deadline(child, output);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const timespec second{.tv_sec = 1};
    const int signal = sigtimedwait(&blocked_, nullptr, &second);
    if (signal < 0 && count > 1) deadline.count_second();
    if (signal == SIGTSTP) suspend_with(child);
    if (!(asks_for_stop(signal) || asks_for_save(signal)) || is_ignored(signal)) continue;
    if (asks_for_stop(signal) && stop_signal_ == 0) stop_signal_ = signal;
    const std::vector<pid_t> replicas = count > 1 ? children_of(child) : std::vector{child};
    if (std::ssize(replicas) >= count) {
      for (const pid_t replica : replicas) {
        // One that is still starting, or is on its way out, would die of a request to save.
        if (asks_for_stop(signal) || has_handler(replica, signal)) kill(replica, signal);
      }
    } else if (asks_for_stop(signal)) {
      // They have not all started, or have begun to exit: there is nothing to save.
      for (const pid_t replica : replicas) kill(replica, SIGKILL);
      kill(child, SIGKILL);
      waitpid(child, &status, 0);
      return kSignalExit + signal;
    }
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : kSignalExit + WTERMSIG(status);
}

int Supervisor::stop_signal() {
  const timespec no_wait{};
  for (int signal = 0; (signal = sigtimedwait(&blocked_, nullptr, &no_wait)) > 0;) {
    if (stop_signal_ == 0 && asks_for_stop(signal) && !is_ignored(signal)) stop_signal_ = signal;
  }
  return stop_signal_;
}

void follow_supervisor(const char* ignored) {
  // A replica that outlived a killed launcher would keep the run folder locked.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::istringstream numbers(ignored);
  for (int signal = 0; numbers >> signal;) std::signal(signal, SIG_IGN);
}

}  // namespace cairnn
