// A fork would stall training, since it copies the page tables and makes every page fault once, and
// posix_spawn cannot tie the child's life to ours. Hence vfork. The child's streams are files in
// memory, because a pipe stays open for as long as any fork of the program holds it.

#include "mirror/remote/child_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <optional>

#include "cairnn/ckpt/error.h"

namespace cairnn::ckpt {
namespace {

class MemoryStream {
 public:
  explicit MemoryStream(std::string_view contents = {}) {
    // It must not have a standard stream's number, as it would if the program has closed one.
    const int made = memfd_create("cairnn", MFD_CLOEXEC);
    descriptor_ = fcntl(made, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const bool is_filled = descriptor_ >= 0 && pwrite(descriptor_, contents.data(), contents.size(),
                                                      0) == std::ssize(contents);
    const int cause = errno;
    close(made);
    if (is_filled) return;
    close(descriptor_);
    throw IoError("cannot make a stream for rclone", cause);
  }
  ~MemoryStream() { close(descriptor_); }
  MemoryStream(const MemoryStream&) = delete;
  MemoryStream& operator=(const MemoryStream&) = delete;

  int descriptor() const { return descriptor_; }

  std::string text() const {
    std::string text(lseek(descriptor_, 0, SEEK_END), '\0');
    if (pread(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) {
      throw IoError("cannot read rclone's output", errno);
    }
    return text;
  }

 private:
  int descriptor_;
};

/// Until exec, the child shares our memory. So it makes only system calls, and runs no handler.
[[gnu::noinline]] pid_t start_child(char* const* words, char* const* environment,
                                    const std::array<int, 3>& streams) {
  constexpr int kCannotRun = 127;
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t parent = getpid();
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  const pid_t child = vfork();
  if (child == 0) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent && dup2(streams[0], 0) == 0 && dup2(streams[1], 1) == 1 &&
        dup2(streams[2], 2) == 2) {
      execve(words[0], words, environment);
    }
    _exit(kCannotRun);
  }
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  const int cause = errno;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (child < 0) throw IoError(std::string("cannot start ") + words[0], cause);
  return child;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

}  // namespace

ChildOutcome run_child(Program program, std::vector<std::string> words, std::string_view input,
                       const std::stop_token& stop) {
  words.insert(words.begin(), program.path);
  const MemoryStream in(input);
  const MemoryStream out;
  const MemoryStream err;
  const pid_t child =
      start_child(pointers_to(words).data(), pointers_to(program.environment).data(),
                  {in.descriptor(), out.descriptor(), err.descriptor()});

  siginfo_t end{};
  {
    // It is reaped only afterwards, so that the kill cannot reach another process of that number.
    const std::stop_callback on_stop(stop, [child] { kill(child, SIGKILL); });
    while (waitid(P_PID, child, &end, WEXITED | WNOWAIT) != 0) {
      if (errno != EINTR) throw IoError("cannot wait for rclone (is SIGCHLD ignored?)", errno);
    }
  }
  waitpid(child, nullptr, 0);
  return {end.si_status + (end.si_code == CLD_EXITED ? 0 : 128), out.text(), err.text()};
}

}  // namespace cairnn::ckpt
