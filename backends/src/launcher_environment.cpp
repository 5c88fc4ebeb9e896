#include "launcher_environment.h"

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>
#include <sstream>
#include <string_view>

#include "cairnn/backends/launch.h"

namespace cairnn {
namespace {

constexpr const char* kAttempt = "CAIRNN_ATTEMPT";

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

bool has_slurms_pmix() {
  const char* job = std::getenv("PMIX_NAMESPACE");
  return job != nullptr && std::string_view(job).starts_with("slurm.pmix.");
}

}  // namespace

std::optional<int> launched_process_count() {
  // A process inherits the variables of all launchers above it, so the order matters. Others start
  // their daemons with srun, whose variables then count hosts; and a step that is started from a
  // shell of "srun --mpi=pmi2" has that shell's PMI_SIZE.
  if (const auto count = number_in_environment("OMPI_COMM_WORLD_SIZE")) return *count;
  if (const auto count = slurm_step_size(); count && has_slurms_pmix()) return *count;
  if (const auto count = number_in_environment("PMI_SIZE")) return *count;
  if (number_in_environment("PMIX_RANK")) return 0;  // PMIx has no variable for the count
  return slurm_step_size();
}

bool is_slurm_task_without_pmix() {
  return slurm_step_size() && !number_in_environment("OMPI_COMM_WORLD_SIZE") &&
         !number_in_environment("PMIX_RANK");
}

bool is_job_leader() {
  if (std::getenv(kSelfLaunched) != nullptr) return false;
  if (!launched_process_count()) return true;
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const auto rank = number_in_environment(name)) return *rank == 0;
  }
  return true;
}

EnvironmentVariables::value_type attempt_variable(const Attempt& attempt) {
  return {kAttempt,
          fmt::format("{} {} {}", attempt.command_id, attempt.restarts, attempt.elapsed.count())};
}

std::optional<Attempt> current_attempt() {
  const char* value = std::getenv(kAttempt);
  Attempt attempt;
  std::int64_t milliseconds = 0;
  std::istringstream words(value != nullptr ? value : "");
  if (!(words >> attempt.command_id >> attempt.restarts >> milliseconds)) return std::nullopt;
  attempt.elapsed = std::chrono::milliseconds(milliseconds);
  return attempt;
}

}  // namespace cairnn
