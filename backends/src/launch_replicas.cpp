// The same program is the launcher and each replica. This decides which of them a process is.

#include "cairnn/backends/launch.h"

#include <cstdlib>
#include <memory>
#include <string>

#include "cairnn/backends/backends.h"
#include "cairnn/core/launcher_notes.h"
#include "cairnn/core/phrase.h"
#include "launcher_environment.h"
#include "restarts.h"
#include "supervisor.h"

namespace cairnn {
namespace {

void check_outside_launcher(const LaunchOptions& options, int launched) {
  if (options.replicas != 1 && launched != 0 && launched != options.replicas) {
    throw SharedInputError(phrase(
        "`replicas` is {}, but the launcher started {} processes. Under a launcher, leave it out",
        options.replicas, launched));
  }
  if (options.max_restarts > 0) {
    throw SharedInputError(phrase(
        "`max_restarts` cannot restart processes that mpirun or srun started. Leave it out and run "
        "the launcher's command again after a failure, or on one host use `replicas` instead"));
  }
}

std::optional<int> launch(const LaunchOptions& options, std::span<const char* const> argv) {
  const int count = options.replicas;
  if (count < 1) throw InputError(phrase("`replicas` must be 1 or more, not {}", count));
  if (options.max_restarts < 0)
    throw InputError(phrase("`max_restarts` must be 0 or more, not {}", options.max_restarts));
  if (const char* ignored = std::getenv(kSelfLaunched)) {
    follow_supervisor(ignored);
    return std::nullopt;
  }
  if (const int launched = launched_process_count().value_or(1); launched != 1) {
    check_outside_launcher(options, launched);
    return std::nullopt;
  }
  if (count > 1 && std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
    throw InputError(phrase(
        "`replicas` cannot start mpirun from inside mpirun. Leave it out and use mpirun -n {}",
        count));
  }
  if (options.max_restarts > 0) return supervise_with_restarts(options, argv);
  if (count == 1) return std::nullopt;
  const int code = Supervisor().run(count, argv);
  const std::string death = describe_death(count, code);
  if (death.empty()) return code;
  throw ReplicaError(death + ". The same command goes on from the last checkpoint");
}

}  // namespace

std::optional<int> launch_replicas(int count, std::span<const char* const> argv) {
  return launch({.replicas = count}, argv);
}

int run_replicas(const LaunchOptions& options, std::span<const char* const> argv,
                 const std::function<int(Control&)>& job) {
  if (const auto code = launch(options, argv)) return *code;
  // It outlives the notes: once this replica has left, the others may end the job.
  std::unique_ptr<Control> control;
  try {
    control = join_replicas(options.replica_timeout);
    const int code = job(*control);
    // A stop may be mpirun's answer to a death, so the signal's handler tells of that.
    if (code != 0 && !asks_for_stop(code - kSignalExit)) tell_launcher(Ending::own_error);
    return code;
  } catch (const ReplicaError&) {
    tell_launcher(Ending::lost_touch);
    throw;
  } catch (...) {
    tell_launcher(Ending::own_error);
    throw;
  }
}

}  // namespace cairnn
