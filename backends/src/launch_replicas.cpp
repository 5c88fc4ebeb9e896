// mpirun answers SIGINT, SIGTERM and SIGHUP by killing its ranks within two seconds and exiting 1,
// which is no clean stop. So it runs as a child with the signals blocked, and this process delivers
// them. A signal to the whole process group then acts once, since each rank has a group of its own.

#include "cairnn/backends/launch.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/backends/probes.h"
#include "cairnn/core/phrase.h"
#include "mpirun.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

constexpr int kSignalExit = 128;

bool asks_for_save(int signal) { return signal == SIGUSR1 || signal == SIGUSR2; }

bool asks_for_stop(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGXCPU;
}

/// As under nohup. SIGINT does not count, since a shell ignores it in every background job.
bool is_ignored(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return (signal == SIGHUP || signal == SIGXCPU) && action.sa_handler == SIG_IGN;
}

/// mpirun gives its ranks the default actions, so they are told these numbers.
std::string ignored_signals() {
  std::string numbers;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (is_ignored(signal)) numbers += fmt::format("{} ", signal);
  }
  return numbers;
}

void follow_launcher(const char* ignored) {
  // A replica that outlived a killed launcher would keep the run folder locked.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::istringstream numbers(ignored);
  for (int signal = 0; numbers >> signal;) std::signal(signal, SIG_IGN);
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

/// A replica that is still starting, or is on its way out, would die of the signal.
bool has_handler(pid_t replica, int signal) {
  const std::filesystem::path process = fmt::format("/proc/{}", replica);
  // Until it has become this program, it has mpirun's handlers.
  if (std::error_code gone; !equivalent(process / "exe", "/proc/self/exe", gone)) return false;
  std::ifstream status(process / "status");
  std::string word;
  while (status >> word && word != "SigCgt:") {
  }
  std::uint64_t caught = 0;
  status >> std::hex >> caught;
  return (caught >> (signal - 1) & 1) != 0;
}

/// Holds signals back for sigwait, and for children, who inherit the mask.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigemptyset(&blocked_);
    for (int signal = 1; signal < NSIG; ++signal) {
      if (asks_for_stop(signal) || asks_for_save(signal)) sigaddset(&blocked_, signal);
    }
    sigaddset(&blocked_, SIGCHLD);
    // The replicas must finish their save though nobody reads the output any more.
    sigaddset(&blocked_, SIGPIPE);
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

int supervise(pid_t mpirun, int count, const BlockedSignals& signals) {
  int status = 0;
  while (waitpid(mpirun, &status, WNOHANG) == 0) {
    const int signal = signals.next();
    if (signal == SIGCHLD || signal == SIGPIPE || is_ignored(signal)) continue;
    const auto replicas = children_of(mpirun);
    if (std::ssize(replicas) >= count) {
      for (const pid_t replica : replicas) {
        if (asks_for_stop(signal) || has_handler(replica, signal)) kill(replica, signal);
      }
    } else if (asks_for_stop(signal)) {
      // They have not all started, or have begun to exit: there is nothing to save.
      for (const pid_t replica : replicas) kill(replica, SIGKILL);
      kill(mpirun, SIGKILL);
      waitpid(mpirun, &status, 0);
      return kSignalExit + signal;
    }
  }
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalExit + WTERMSIG(status);
  if (code <= 2 || asks_for_stop(code - kSignalExit)) return code;
  const bool by_signal = code > kSignalExit && code < kSignalExit + NSIG;
  throw ReplicaError(fmt::format(
      "a replica or mpirun died ({}). The same command goes on from the last checkpoint",
      by_signal ? strsignal(code - kSignalExit) : fmt::format("exit code {}", code)));
}

std::optional<long> number_in_environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  const std::string_view text = value;
  long number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || number < 0) return std::nullopt;
  return number;
}

/// SLURM_NTASKS and SLURM_PROCID are set in a batch script too, but only srun makes a step. The
/// ids at the top of the range are for the shells of sbatch and salloc.
std::optional<long> slurm_step_size() {
  constexpr long kFirstSpecialStep = 0xfffffff0;
  const auto step = number_in_environment("SLURM_STEP_ID");
  if (!step || *step >= kFirstSpecialStep) return std::nullopt;
  return number_in_environment("SLURM_STEP_NUM_TASKS");
}

}  // namespace

std::optional<int> launched_process_count() {
  // mpirun comes first: inside Slurm it starts its daemons with srun, whose variables count hosts.
  for (const auto count : {number_in_environment("OMPI_COMM_WORLD_SIZE"),
                           number_in_environment("PMI_SIZE"), slurm_step_size()}) {
    if (count) return static_cast<int>(*count);
  }
  if (number_in_environment("PMIX_RANK")) return 0;
  return std::nullopt;
}

bool is_job_leader() {
  if (!launched_process_count()) return true;
  if (std::getenv(kSelfLaunched) != nullptr) return false;
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const auto rank = number_in_environment(name)) return *rank == 0;
  }
  return true;
}

std::optional<int> launch_replicas(int count, std::span<const char* const> argv) {
  if (count < 1) throw InputError(phrase("`replicas` must be 1 or more, not {}", count));
  if (const auto launched = launched_process_count(); launched && *launched != 1) {
    if (count != 1 && *launched != 0 && *launched != count) {
      throw InputError(phrase(
          "`replicas` is {}, but the launcher started {} processes. Under a launcher, leave it out",
          count, *launched));
    }
    if (const char* ignored = std::getenv(kSelfLaunched)) follow_launcher(ignored);
    return std::nullopt;
  }
  if (count == 1) return std::nullopt;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
    throw InputError(phrase(
        "`replicas` cannot start mpirun from inside mpirun. Leave it out and use mpirun -n {}",
        count));
  }

  const BlockedSignals signals;
  mpi_plugin();  // What is missing is said once, not by every replica.
  const Mpirun mpirun = start_mpirun(count, argv, ignored_signals());
  return supervise(mpirun.id, count, signals);
}

}  // namespace cairnn
