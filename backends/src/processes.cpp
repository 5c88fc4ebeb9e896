#include "processes.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cairnn/core/error.h"

namespace cairnn {
namespace {

void become_replica() {
  // A session, and not just a group, so that a terminal never stops it for writing.
  setsid();
  // The launcher's handlers would swallow a signal that comes before the program has started.
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

std::vector<std::string> environment_with(const EnvironmentVariables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  for (const auto& [name, value] : variables) {
    const std::string prefix = fmt::format("{}=", name);
    std::erase_if(entries, [&](const std::string& entry) { return entry.starts_with(prefix); });
    entries.push_back(prefix + value);
  }
  return entries;
}

std::vector<char*> null_ended(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

struct Status {
  pid_t id = 0;
  char state = 'X';
  pid_t parent = 0;
};

Status status_in(const std::filesystem::path& folder) {
  // "pid (name) state parent ...", where the name may hold any character.
  std::string stat;
  std::getline(std::ifstream(folder / "stat"), stat);
  Status status;
  if (const auto name_end = stat.rfind(')'); name_end != std::string::npos) {
    status.id = std::stoi(stat);
    std::istringstream(stat.substr(name_end + 1)) >> status.state >> status.parent;
  }
  return status;
}

}  // namespace

pid_t start_child(const std::string& program, std::vector<std::string> argv,
                  const ChildOptions& options) {
  std::vector<std::string> environment = environment_with(options.variables);
  const std::vector<char*> words = null_ended(argv);
  const std::vector<char*> variables = null_ended(environment);

  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, no exit code is kept.
  const std::string failure = "cannot start " + program;
  const pid_t self = getpid();
  const pid_t id = fork();
  if (id < 0) throw Error(fmt::format("{}: {}", failure, std::strerror(errno)));
  if (id > 0) return id;

  // Nothing is allocated before exec: another thread may have held the allocator's lock at the
  // fork.
  dup2(options.output, STDOUT_FILENO);
  dup2(options.errors, STDERR_FILENO);
  if (options.as_replica) become_replica();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == self) execve(program.c_str(), words.data(), variables.data());
  std::perror(failure.c_str());
  _exit(1);
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    if (const Status status = status_in(entry.path()); status.parent == parent)
      children.push_back(status.id);
  }
  return children;
}

bool is_running(pid_t process) {
  const char state = status_in(fmt::format("/proc/{}", process)).state;
  return state != 'X' && state != 'Z';
}

bool has_handler(pid_t process, int signal) {
  const std::filesystem::path folder = fmt::format("/proc/{}", process);
  // Until it has become this program, it has its parent's handlers.
  if (std::error_code gone; !equivalent(folder / "exe", "/proc/self/exe", gone)) return false;
  std::ifstream status(folder / "status");
  std::string word;
  while (status >> word && word != "SigCgt:") {
  }
  std::uint64_t caught = 0;
  status >> std::hex >> caught;
  return (caught >> (signal - 1) & 1) != 0;
}

Orphanage::Orphanage() : earlier_children_(children_of(getpid())) {
  prctl(PR_GET_CHILD_SUBREAPER, &was_reaper_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Orphanage::~Orphanage() { prctl(PR_SET_CHILD_SUBREAPER, was_reaper_); }

void Orphanage::end_all() const {
  while (true) {
    std::vector<pid_t> orphans = children_of(getpid());
    std::erase_if(orphans, [&](pid_t id) { return std::ranges::count(earlier_children_, id) > 0; });
    if (orphans.empty()) return;
    for (const pid_t orphan : orphans) kill(orphan, SIGKILL);
    for (const pid_t orphan : orphans) waitpid(orphan, nullptr, 0);
  }
}

}  // namespace cairnn
