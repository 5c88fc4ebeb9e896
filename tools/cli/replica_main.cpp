#include "cli/replica_main.h"

#include "cairnn/backends/backends.h"
#include "cairnn/backends/launch.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/replica_checks.h"
#include "launcher.h"
#include "train/signals.h"

namespace cairnn::cli {

int run_as_replicas(const std::vector<std::string>& command, const Arguments& arguments,
                    const TrainSettings& settings,
                    const std::function<int(Runtime&, const train::ReplicaGroup&)>& job) {
  if (settings.replicas > 1 && launched_process_count().value_or(1) == 1) {
    check_before_launch(settings, arguments.declares("data_file"));
    if (const int signal = train::SignalScope::stop_signal()) return kExitSignalBase + signal;
  }
  std::vector<const char*> argv{"cairnn"};
  for (const std::string& word : command) argv.push_back(word.c_str());
  for (const std::string& word : arguments.words()) argv.push_back(word.c_str());
  if (const std::optional<int> code = launch_replicas(settings.replicas, argv)) return *code;

  Runtime runtime{.control = join_replicas(settings.replica_timeout)};
  const train::ReplicaGroup replicas(runtime.control.get());
  // It is said while the others still wait for rank 0, since their exit ends the job.
  const auto report = [&](const std::exception& error, int code) {
    if (replicas.is_root()) note(std::string("error: ") + error.what());
    return code;
  };
  try {
    return job(runtime, replicas);
  } catch (const SharedInputError& error) {
    return report(error, kExitBadInput);
  } catch (const SharedError& error) {
    return report(error, kExitFailed);
  }
}

}  // namespace cairnn::cli
