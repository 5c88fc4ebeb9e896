#include "cli/replica_main.h"

#include "cairnn/backends/backends.h"
#include "cairnn/backends/launch.h"
#include "cli/command.h"

namespace cairnn::cli {

int run_as_replicas(const std::vector<std::string>& command, const Arguments& arguments,
                    const TrainSettings& settings,
                    const std::function<int(Runtime&, const train::ReplicaGroup&)>& job) {
  std::vector<const char*> argv{"cairnn"};
  for (const std::string& word : command) argv.push_back(word.c_str());
  for (const std::string& word : arguments.words()) argv.push_back(word.c_str());
  if (const std::optional<int> code = launch_replicas(settings.replicas, argv)) return *code;

  Runtime runtime{.control = join_replicas(settings.replica_timeout)};
  const train::ReplicaGroup replicas(runtime.control.get());
  try {
    return job(runtime, replicas);
  } catch (const train::SharedInputError&) {
    if (replicas.is_root()) throw;
    return kExitBadInput;
  } catch (const train::SharedError&) {
    if (replicas.is_root()) throw;
    return kExitFailed;
  }
}

}  // namespace cairnn::cli
