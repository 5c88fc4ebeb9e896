// mpirun answers SIGINT and SIGTERM by killing its ranks two seconds later and exiting 1, which is
// no clean stop. So it runs as a child with those signals blocked, and this process delivers them.

#include "cairnn/backends/launch.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "cairnn/core/error.h"
#include "launcher.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

constexpr int kSignalExit = 128;

std::string find_mpirun() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const auto program = std::filesystem::path(folder) / "mpirun";
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  throw InputError("--replicas needs mpirun on the PATH. Install Open MPI (Debian: openmpi-bin)");
}

/// mpirun takes a lone ":" as the start of another program, and some of its own options wherever
/// they stand. Joining every value to its flag keeps users' text away from it.
std::vector<std::string> join_values_to_flags(std::span<const char* const> arguments) {
  std::vector<std::string> joined;
  for (const std::string_view argument : arguments) {
    const bool special =
        argument == ":" || (argument.starts_with("-") && !argument.starts_with("--"));
    if (special && !joined.empty() && joined.back().starts_with("--") &&
        joined.back().find('=') == std::string::npos) {
      joined.back() += fmt::format("={}", argument);
    } else {
      joined.emplace_back(argument);
    }
  }
  return joined;
}

std::vector<std::string> mpirun_command(int count, std::span<const char* const> argv) {
  std::vector<std::string> command = {find_mpirun(), "--quiet", "--allow-run-as-root"};
  const auto add = [&](std::initializer_list<std::string> words) {
    command.insert(command.end(), words);
  };
  add({"-n", std::to_string(count), "--host", fmt::format("localhost:{}", count),
       "--oversubscribe"});
  // Unbound replicas share out all the cores; bound ones would get one core each.
  add({"--bind-to", "none"});
  // A job on one host has no reason to be reached from the network.
  add({"--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "self,vader"});
  add({"-x", fmt::format("{}=1", kSelfLaunched), std::filesystem::read_symlink("/proc/self/exe")});
  for (auto& argument : join_values_to_flags(argv.subspan(1)))
    command.push_back(std::move(argument));
  return command;
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    // "pid (name) state parent ...", where the name may hold any character.
    std::string stat;
    std::getline(std::ifstream(entry.path() / "stat"), stat);
    const auto name_end = stat.rfind(')');
    if (name_end == std::string::npos) continue;
    char state = 0;
    pid_t its_parent = 0;
    std::istringstream(stat.substr(name_end + 1)) >> state >> its_parent;
    if (its_parent == parent) children.push_back(std::stoi(stat));
  }
  return children;
}

/// Holds signals back for sigwait, and for children, who inherit the mask.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigemptyset(&blocked_);
    for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD}) sigaddset(&blocked_, signal);
    pthread_sigmask(SIG_BLOCK, &blocked_, &previous_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

  int next() const {
    int signal = 0;
    sigwait(&blocked_, &signal);
    return signal;
  }

 private:
  sigset_t blocked_{};
  sigset_t previous_{};
};

pid_t start_mpirun(std::vector<std::string> command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (auto& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);

  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, no exit code is kept.
  const pid_t self = getpid();
  const pid_t child = fork();
  if (child < 0) throw Error(fmt::format("cannot start mpirun: {}", std::strerror(errno)));
  if (child > 0) return child;

  // A hang-up is for this process to obey or, under nohup, to ignore. Its death takes the job
  // along.
  sigset_t hang_up;
  sigemptyset(&hang_up);
  sigaddset(&hang_up, SIGHUP);
  sigprocmask(SIG_BLOCK, &hang_up, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == self) execv(argv[0], argv.data());
  std::perror(argv[0]);
  _exit(1);
}

int supervise(pid_t mpirun, int count, const BlockedSignals& signals) {
  int status = 0;
  while (waitpid(mpirun, &status, WNOHANG) == 0) {
    const int signal = signals.next();
    if (signal == SIGCHLD) continue;
    const auto replicas = children_of(mpirun);
    if (std::ssize(replicas) >= count) {
      for (const pid_t replica : replicas) kill(replica, signal);
    } else if (signal != SIGUSR1) {
      // They have not all started, or have begun to exit: there is nothing to save.
      for (const pid_t replica : replicas) kill(replica, SIGKILL);
      kill(mpirun, SIGKILL);
      waitpid(mpirun, &status, 0);
      return kSignalExit + signal;
    }
  }
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalExit + WTERMSIG(status);
  if (code <= 2 || code == kSignalExit + SIGINT || code == kSignalExit + SIGTERM) return code;
  const bool by_signal = code > kSignalExit && code < kSignalExit + NSIG;
  throw ReplicaError(fmt::format(
      "a replica or mpirun died ({}). The same command goes on from the last checkpoint",
      by_signal ? strsignal(code - kSignalExit) : fmt::format("exit code {}", code)));
}

}  // namespace

std::optional<int> launch_replicas(int count, std::span<const char* const> argv) {
  if (count < 1) throw InputError(fmt::format("--replicas must be 1 or more, not {}", count));
  if (const auto launched = launched_process_count(); launched && *launched != 1) {
    if (count != 1 && *launched != 0 && *launched != count) {
      throw InputError(fmt::format(
          "--replicas is {}, but the launcher started {} processes. Under a launcher, leave it out",
          count, *launched));
    }
    // A replica that outlived a killed launcher would keep the run folder locked.
    if (std::getenv(kSelfLaunched) != nullptr) prctl(PR_SET_PDEATHSIG, SIGKILL);
    return std::nullopt;
  }
  if (count == 1) return std::nullopt;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
    throw InputError(fmt::format(
        "--replicas cannot start mpirun from inside mpirun. Leave it out and use mpirun -n {}",
        count));
  }

  const BlockedSignals signals;
  mpi_plugin();  // What is missing is said once, not by every replica.
  return supervise(start_mpirun(mpirun_command(count, argv)), count, signals);
}

}  // namespace cairnn
