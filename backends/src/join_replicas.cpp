#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cairnn/backends/backends.h"
#include "cairnn/backends/probes.h"
#include "cairnn/core/collective.h"
#include "cairnn/core/error.h"
#include "launcher_environment.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

class LoneCollective final : public Collective {
 public:
  void start_all_reduce(const Tensor& /*values*/) override {}
  void finish_all_reduces() override {}
  void broadcast(void* /*data*/, std::size_t /*bytes*/) override {}
  void gather(const void* mine, void* all, std::span<const std::size_t> sizes) override {
    if (sizes[0] > 0) std::memmove(all, mine, sizes[0]);
  }
};

class LoneControl final : public Control {
 public:
  explicit LoneControl(double deadline_seconds) : deadline_seconds_(deadline_seconds) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 1; }
  double deadline_seconds() const override { return deadline_seconds_; }
  void broadcast(std::string& /*bytes*/) override {}
  std::vector<std::string> all_gather(std::string_view mine) override {
    return {std::string(mine)};
  }
  std::unique_ptr<Collective> make_host_collective() override {
    return std::make_unique<LoneCollective>();
  }
  [[noreturn]] void abort(int exit_code) override {
    std::fflush(nullptr);
    std::_Exit(exit_code);
  }

 private:
  double deadline_seconds_;
};

}  // namespace

std::unique_ptr<Control> join_replicas(double deadline_seconds) {
  if (!(deadline_seconds > 0)) {
    throw InputError(
        fmt::format("the replicas' deadline must be over 0 seconds, not {}", deadline_seconds));
  }
  const int launched = launched_process_count().value_or(1);
  if (launched == 1) return std::make_unique<LoneControl>(deadline_seconds);

  // Open MPI 4 would abort, and version 5 would let each task run alone.
  if (is_slurm_task_without_pmix() && !mpi_plugin().speaks_slurm_pmi()) {
    throw SharedInputError(fmt::format(
        "srun started {} tasks without PMIx, which they need to join as replicas. Use srun "
        "--mpi=pmix, or mpirun in place of srun. To run alone in a shell or a job that was started "
        "from such a task, unset SLURM_STEP_ID and PMI_SIZE",
        launched));
  }
  auto control = mpi_plugin().join(deadline_seconds);
  if (launched == 0 || control->size() == launched) return control;
  const std::string mismatch = fmt::format(
      "the launcher started {} processes, but MPI joined {}. Use the mpirun of the MPI that "
      "cairnn was built with (Open MPI 5's cannot start a build for 4), or srun --mpi=pmix",
      launched, control->size());
  // Among our own replicas, none is the job's leader.
  if (std::getenv(kSelfLaunched) != nullptr) throw InputError(mismatch);
  throw SharedInputError(mismatch);
}

}  // namespace cairnn
