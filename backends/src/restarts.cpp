// Only a loss is retried: a replica died or fell silent, and none has told of an error of its own
// or of a user's stop. Either of those outranks a loss, since it also makes the others lose touch.

#include "restarts.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

#include "cairnn/core/launcher_notes.h"
#include "cairnn/core/phrase.h"
#include "supervisor.h"

namespace cairnn {
namespace {

/// It has no name, so even a kill leaves nothing behind.
class MemoryFile {
 public:
  MemoryFile() : file_(memfd_create("cairnn", MFD_CLOEXEC)) {
    if (file_.get() < 0)
      throw Error(fmt::format("cannot start the replicas: {}", std::strerror(errno)));
  }

  int descriptor() const { return file_.get(); }
  std::string path() const { return fmt::format("/proc/{}/fd/{}", getpid(), file_.get()); }
  std::string contents() const {
    std::ostringstream bytes;
    bytes << std::ifstream(path(), std::ios::binary).rdbuf();
    return bytes.str();
  }

 private:
  Descriptor file_;
};

struct AttemptOutcome {
  int exit_code = 0;
  std::string notes;  ///< see launcher_notes.h
  std::string output;

  bool has(Ending ending) const { return notes.find(static_cast<char>(ending)) != notes.npos; }
  int stop_signal() const {
    const auto note = std::ranges::find_if(notes, asks_for_stop);
    return note != notes.end() ? *note : 0;
  }
};

AttemptOutcome run_attempt(Supervisor& supervisor, int replicas, std::span<const char* const> argv,
                           const Attempt& attempt) {
  const MemoryFile notes;
  // Held back, since a replica may be lost after rank 0 has printed the result.
  const MemoryFile output;
  const int exit_code =
      supervisor.run(replicas, argv,
                     {.variables = {attempt_variable(attempt), {kLauncherNotes, notes.path()}},
                      .output = output.descriptor()});
  return {exit_code, notes.contents(), output.contents()};
}

/// Empty if no replica was lost.
std::string describe_loss(int replicas, const AttemptOutcome& outcome) {
  if (outcome.exit_code == 0 || outcome.has(Ending::own_error)) return "";
  if (outcome.exit_code > kSignalExit) {
    std::string death = describe_death(replicas, outcome.exit_code);
    if (!death.empty()) return death;
  }
  return outcome.has(Ending::lost_touch) ? "a replica fell silent" : "";
}

int conclude(int replicas, const AttemptOutcome& outcome) {
  if (const std::string death = describe_death(replicas, outcome.exit_code); !death.empty())
    throw ReplicaError(death + ". The same command goes on from the last checkpoint");
  std::fwrite(outcome.output.data(), 1, outcome.output.size(), stdout);
  // A hang-up has taken the terminal or the pipe along. The exit code still tells of the stop.
  if (outcome.exit_code > kSignalExit && std::fflush(stdout) != 0) std::clearerr(stdout);
  return outcome.exit_code;
}

std::string new_command_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace

int supervise_with_restarts(const LaunchOptions& options, std::span<const char* const> argv) {
  using Clock = std::chrono::steady_clock;
  Supervisor supervisor;
  const Orphanage orphans;
  const Clock::time_point started = Clock::now();
  for (Attempt attempt{.command_id = new_command_id()};;) {
    const AttemptOutcome outcome = run_attempt(supervisor, options.replicas, argv, attempt);
    const std::string loss = describe_loss(options.replicas, outcome);
    if (loss.empty()) return conclude(options.replicas, outcome);

    // mpirun does not wait for all that it kills, and may itself be what died.
    orphans.end_all();
    for (const int stop : {supervisor.stop_signal(), outcome.stop_signal()}) {
      if (stop == 0) continue;
      std::fprintf(stderr, "warning: %s; no restart, since the job was told to stop\n",
                   loss.c_str());
      return kSignalExit + stop;
    }
    if (attempt.restarts == options.max_restarts) {
      throw ReplicaError(phrase(
          "{}, and `max_restarts` {} is used up. The same command goes on from the last checkpoint",
          loss, options.max_restarts));
    }
    ++attempt.restarts;
    attempt.elapsed = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - started);
    const std::string line = fmt::format("warning: {}; restart {} of {}\n", loss, attempt.restarts,
                                         options.max_restarts);
    std::fputs(line.c_str(), stderr);
  }
}

}  // namespace cairnn
