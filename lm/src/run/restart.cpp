#include "run/restart.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "cairnn/backends/probes.h"
#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/phrase.h"

namespace cairnn::lm {

bool is_requeued_job() {
  const char* restarts = std::getenv("SLURM_RESTART_COUNT");
  return restarts != nullptr && *restarts != '\0' && std::string_view(restarts) != "0";
}

void require_restarter(const Settings& asked) {
  if (*asked.max_restarts == 0 || current_attempt()) return;
  throw InputError(
      spelled("`max_restarts` needs a second process that starts this one again. Use the command "
              "\"cairnn train\", or in C++ call train_model from run_replicas"));
}

bool is_from_this_command(const RunOrigin& origin) {
  const std::optional<Attempt> attempt = current_attempt();
  return attempt && attempt->command_id == origin.command_id;
}

bool has_saved_before_restart(const std::filesystem::path& folder) {
  if (current_attempt().value_or(Attempt()).restarts == 0) return false;
  if (!ckpt::has_own_checkpoints(folder)) return false;
  try {
    return is_from_this_command(RunOrigin::of(
        ckpt::Reader::open(folder, {.verify = false, .warn = [](const std::string&) {}})));
  } catch (const ckpt::DamagedError&) {
    return false;
  } catch (const Error& error) {
    if (!error.is_bad_input()) throw;  // a failed read must not cost the run
    return false;
  }
}

void join_attempts(Settings& settings, RunOrigin& origin) {
  if (is_from_this_command(origin)) settings.reset_decay = false;
  const Attempt attempt = current_attempt().value_or(Attempt());
  origin.command_id = attempt.command_id;
  if (attempt.restarts == 0 || *settings.max_time == 0) return;
  // With no time left it still takes a step, and so ends as any run does that reaches the limit.
  constexpr double kLeastSeconds = 1e-9;
  const double used = std::chrono::duration<double>(attempt.elapsed).count();
  settings.max_time = std::max(*settings.max_time - used, kLeastSeconds);
}

}  // namespace cairnn::lm
