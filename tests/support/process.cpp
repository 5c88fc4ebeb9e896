#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <thread>

#include "support/process_tree.h"

namespace cairnn::testing {
namespace {

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  return ends;
}

std::vector<std::string> merged_environment(const std::vector<std::string>& changes) {
  std::vector<std::string> merged;
  for (char** entry = environ; *entry != nullptr; ++entry) merged.emplace_back(*entry);
  for (const std::string& change : changes) {
    const std::string prefix = change.substr(0, change.find('=') + 1);
    std::erase_if(merged, [&](const std::string& entry) { return entry.starts_with(prefix); });
    merged.push_back(change);
  }
  return merged;
}

std::vector<char*> null_ended(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "exit code " << outcome.exit_code << ", signal " << outcome.signal
                << "\nstdout:\n"
                << outcome.out << "\nstderr:\n"
                << outcome.err;
}

Process::Process(const std::vector<std::string>& argv, const ProcessOptions& options) {
  // The child need not read all its input.
  std::signal(SIGPIPE, SIG_IGN);
  const std::array<int, 2> input = make_pipe();
  const std::array<int, 2> unread = make_pipe();
  close(unread[0]);
  write_file(streams_ / "out", "");
  write_file(streams_ / "err", "");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (streams_ / "out").c_str(), O_WRONLY,
                                   0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (streams_ / "err").c_str(), O_WRONLY,
                                   0);
  if (options.stdout_closed) posix_spawn_file_actions_adddup2(&actions, unread[1], STDOUT_FILENO);
  if (!options.folder.empty()) {
    posix_spawn_file_actions_addchdir_np(&actions, options.folder.c_str());
  }

  // A shell leaves SIGINT ignored in its background jobs, and children would inherit that.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all_signals;
  sigfillset(&all_signals);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

  const std::vector<std::string> environment = merged_environment(options.environment);
  const int failure = posix_spawnp(&id_, argv.at(0).c_str(), &actions, &attributes,
                                   null_ended(argv).data(), null_ended(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(unread[1]);
  close(input[0]);
  for (std::string_view rest = options.input; !rest.empty();) {
    const ssize_t written = write(input[1], rest.data(), rest.size());
    if (written < 0) break;
    rest.remove_prefix(written);
  }
  close(input[1]);
  if (failure != 0) throw std::system_error(failure, std::generic_category(), argv[0]);
}

Process::~Process() {
  send(SIGKILL);
  while (!outcome_) reap(0);
}

void Process::reap(int wait_options) {
  int status = 0;
  rusage usage{};
  const pid_t ended = wait4(id_, &status, wait_options, &usage);
  if (ended == 0 || (ended < 0 && errno == EINTR)) return;
  outcome_.emplace();
  if (ended < 0) return;
  if (WIFEXITED(status)) outcome_->exit_code = WEXITSTATUS(status);
  if (WIFSIGNALED(status)) outcome_->signal = WTERMSIG(status);
  outcome_->peak_bytes = std::int64_t{usage.ru_maxrss} * 1024;
}

bool Process::running() {
  if (!outcome_) reap(WNOHANG);
  return !outcome_;
}

void Process::send(int signal) {
  if (running()) kill(id_, signal);
}

std::string Process::out() const { return read_file(streams_ / "out"); }

std::string Process::err() const { return read_file(streams_ / "err"); }

void Process::pause() const {
  // CTest's own limit comes later, and says nothing of the cause.
  constexpr std::chrono::minutes kLongestRun(7);
  if (std::chrono::steady_clock::now() - started_ > kLongestRun) {
    throw std::runtime_error("the program hangs\n" + describe_tree(id_) + "stderr:\n" + err());
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

bool Process::wait_until(const std::function<bool()>& condition) {
  while (running()) {
    if (condition()) return true;
    pause();
  }
  return condition();
}

Outcome Process::wait() {
  while (running()) pause();
  outcome_->out = out();
  outcome_->err = err();
  return *outcome_;
}

Outcome run_process(const std::vector<std::string>& argv, const ProcessOptions& options) {
  return Process(argv, options).wait();
}

std::vector<std::string> program_argv(std::vector<std::string> arguments,
                                      const std::string& program) {
  arguments.insert(arguments.begin(), CAIRNN_PROGRAM_DIR "/" + program);
  return arguments;
}

Outcome run_cairnn(const std::vector<std::string>& arguments, const ProcessOptions& options) {
  return run_process(program_argv(arguments), options);
}

}  // namespace cairnn::testing
