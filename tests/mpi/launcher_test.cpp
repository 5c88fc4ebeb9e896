#include <gmock/gmock.h>

#include <string>

#include "cairnn/backends/backends.h"
#include "cairnn/backends/launch.h"
#include "cairnn/backends/probes.h"
#include "cairnn/core/error.h"
#include "core_share.h"
#include "plugin_loader.h"
#include "support/environment.h"
#include "support/files.h"

namespace cairnn {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::ScopedVariables;
using ::testing::ThrowsMessage;
using testing::Variables;

std::optional<int> count_under(const Variables& variables) {
  const ScopedVariables scope(variables);
  return launched_process_count();
}

TEST(Launcher, EachKindIsRecognised) {
  EXPECT_EQ(count_under({}), std::nullopt);
  EXPECT_EQ(count_under({{"OMPI_COMM_WORLD_SIZE", "3"}, {"PMIX_RANK", "0"}}), 3);
  EXPECT_EQ(count_under({{"PMI_SIZE", "4"}}), 4);
  EXPECT_EQ(count_under({{"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "8"}}), 8);
  EXPECT_EQ(count_under({{"PMIX_RANK", "2"}}), 0);
}

TEST(Launcher, MpirunInsideSlurmCountsRanksAndNotDaemons) {
  EXPECT_EQ(
      count_under(
          {{"OMPI_COMM_WORLD_SIZE", "16"}, {"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "2"}}),
      16);
}

TEST(Launcher, AnotherPmixLauncherInsideSlurmLeavesTheCountToMpi) {
  EXPECT_EQ(count_under({{"PMIX_NAMESPACE", "prte-node1-77@2"},
                         {"PMIX_RANK", "3"},
                         {"SLURM_STEP_ID", "0"},
                         {"SLURM_STEP_NUM_TASKS", "1"}}),
            0);
}

TEST(Launcher, AStepOutranksTheShellThatItWasStartedFrom) {
  EXPECT_EQ(count_under({{"PMI_SIZE", "1"},
                         {"PMIX_NAMESPACE", "slurm.pmix.5.1"},
                         {"PMIX_RANK", "3"},
                         {"SLURM_STEP_ID", "1"},
                         {"SLURM_STEP_NUM_TASKS", "4"}}),
            4);
}

TEST(Launcher, ACommandInABatchScriptOrAnAllocationsShellIsAlone) {
  EXPECT_EQ(count_under({{"SLURM_JOB_ID", "7"}, {"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}),
            std::nullopt);
  EXPECT_EQ(count_under({{"SLURM_STEP_ID", "4294967290"}, {"SLURM_STEP_NUM_TASKS", "8"}}),
            std::nullopt);
}

TEST(Launcher, ALoneProcessLoadsNoMpi) {
  const ScopedVariables scope(Variables{{"OMPI_COMM_WORLD_SIZE", "1"}});
  const auto control = join_replicas();
  EXPECT_EQ(control->size(), 1);
  EXPECT_THAT(control->all_gather("mine"), ::testing::ElementsAre("mine"));
  EXPECT_THAT(testing::read_file("/proc/self/maps"),
              AllOf(HasSubstr("libc"), ::testing::Not(HasSubstr("libmpi"))));
}

TEST(Launcher, ReplicasMustMatchTheLaunchersCount) {
  const ScopedVariables scope(Variables{{"OMPI_COMM_WORLD_SIZE", "3"}});
  const std::array argv = {"cairnn"};
  EXPECT_EQ(launch_replicas(1, argv), std::nullopt);
  EXPECT_EQ(launch_replicas(3, argv), std::nullopt);
  EXPECT_THAT([&] { launch_replicas(2, argv); },
              ThrowsMessage<InputError>(HasSubstr("launcher started 3")));
}

TEST(Plugins, AnAbsentOrBrokenOneIsNamed) {
  const testing::TempDir folder;
  const ScopedVariables scope(Variables{{"CAIRNN_PLUGIN_DIR", folder.path()}});
  const auto load = [] { load_plugin_entry("mpi"); };
  EXPECT_THAT(load, ThrowsMessage<Error>(AllOf(HasSubstr("libcairnn_mpi.so is missing"),
                                               HasSubstr("CAIRNN_PLUGIN_DIR"))));
  testing::write_file(folder / "libcairnn_mpi.so", "not a library");
  EXPECT_THAT(load, ThrowsMessage<Error>(HasSubstr(folder / "libcairnn_mpi.so cannot be loaded")));
}

TEST(Plugins, OneFromAnotherReleaseIsRefused) {
  EXPECT_THAT([] { check_plugin_version("mpi", "0.0.1"); },
              ThrowsMessage<Error>(HasSubstr("from cairnn 0.0.1")));
  EXPECT_THAT([] { check_plugin_version("cuda", "0.1.0"); },
              ThrowsMessage<Error>(HasSubstr("Install both from one build")));
}

Placement placed(char host, int first_core, int cores, int quota = CPU_SETSIZE) {
  Placement placement{.host = {host}, .allowed = std::min(cores, quota)};
  for (int core = first_core; core < first_core + cores; ++core) CPU_SET(core, &placement.cores);
  return placement;
}

TEST(CoreShare, UnboundReplicasDivideTheirHost) {
  const std::array replicas = {placed('a', 0, 16), placed('a', 0, 16), placed('a', 0, 16),
                               placed('b', 0, 16)};
  EXPECT_EQ(core_share(replicas, 0), 5);
  EXPECT_EQ(core_share(replicas, 3), 16);
}

TEST(CoreShare, ReplicasBoundToSocketsDivideOnlyTheirSocket) {
  const std::array replicas = {placed('a', 0, 8), placed('a', 8, 8), placed('a', 0, 8)};
  EXPECT_EQ(core_share(replicas, 0), 4);
  EXPECT_EQ(core_share(replicas, 1), 8);
}

TEST(CoreShare, AQuotaIsSharedHoweverTheyAreBound) {
  const std::array replicas = {placed('a', 0, 8, 4), placed('a', 8, 8, 4)};
  EXPECT_EQ(core_share(replicas, 1), 2);
}

TEST(CoreShare, MoreReplicasThanCoresGetAThreadEach) {
  const std::array replicas = {placed('a', 0, 2), placed('a', 0, 2), placed('a', 0, 2)};
  EXPECT_EQ(core_share(replicas, 2), 1);
}

}  // namespace
}  // namespace cairnn
