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
