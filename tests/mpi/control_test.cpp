#include <gmock/gmock.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "mpi/mpirun.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

Outcome run_workers(const Words& scenario, const Words& options = {}) {
  return run_process(mpirun(options) + Words{"-n", "3", CAIRNN_REPLICA_WORKER} + scenario,
                     under_mpi());
}

TEST(Mpi, CollectivesWorkOverSharedMemoryAndTcp) {
  for (const char* transport : {"self,vader", "self,tcp"}) {
    const Outcome outcome = run_workers({"--gtest_color=no"}, {"--mca", "btl", transport});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_EQ(count_of(outcome.out, "[  PASSED  ]"), 3) << outcome;
  }
}

TEST(Mpi, ASilentRankIsNamedAtTheDeadline) {
  const Outcome outcome = run_workers({"lose", "stop"});
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("heard nothing from replica 1 for 1 s"));
}

TEST(Mpi, TheDeadlineHoldsInACallThatNeverReturns) {
  const Outcome outcome = run_workers({"stick"});
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("in the middle of a message, for 1 s"));
}

// The deadline in the next four is days long.

TEST(Mpi, ADeadRankEndsTheJob) {
  EXPECT_EQ(run_workers({"lose", "kill"}).exit_code, 128 + SIGKILL);
}

TEST(Mpi, AbortEndsTheJobWithItsCode) { EXPECT_EQ(run_workers({"lose", "abort"}).exit_code, 7); }

TEST(Mpi, OneRanksErrorIsReportedAndEndsTheJob) {
  const Outcome outcome = run_workers({"lose", "throw"});
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("rank 1's own fault"));
  EXPECT_THAT(outcome.err, HasSubstr("replica 1 has left the run"));
}

TEST(Mpi, ARankThatReturnsEarlyEndsTheJob) {
  const Outcome outcome = run_workers({"lose", "return"});
  EXPECT_NE(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("replica 1 has left the run"));
}

TEST(Mpi, RankZeroMayFinishAlonePastTheDeadline) {
  const Outcome outcome = run_workers({"finish_late"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
}

bool both_ready(Process& launcher) {
  return launcher.wait_until([&] { return count_of(launcher.out(), "ready") == 2; });
}

TEST(LaunchReplicas, ASignalLeavesTheReplicasAllTheTimeThatTheyNeed) {
  Process launcher({CAIRNN_REPLICA_WORKER, "stop_slowly"}, under_mpi());
  ASSERT_TRUE(both_ready(launcher)) << launcher.err();
  launcher.send(SIGINT);
  const Outcome outcome = launcher.wait();
  EXPECT_EQ(outcome.exit_code, 128 + SIGINT) << outcome;
  EXPECT_EQ(count_of(outcome.out, "stopped"), 2) << outcome;
  // Nothing is said, but that version 5's PMIx at times logs a race in its own shutdown.
  EXPECT_THAT(outcome.err, ::testing::MatchesRegex("([^\n]*PMIX_ERR_UNREACH[^\n]*\n)*"));
}

TEST(LaunchReplicas, ArgumentsArriveAsTextAndKillingTheLauncherEndsTheReplicas) {
  Process launcher(
      {CAIRNN_REPLICA_WORKER, "stop_slowly", "--a", ":", "--b", "-mca", "$(x) 'y", "", "--help"},
      under_mpi());
  ASSERT_TRUE(both_ready(launcher)) << launcher.err();
  EXPECT_THAT(launcher.out(), HasSubstr("ready|--a=:|--b=-mca|$(x) 'y||--help"));
  const std::array ranks = {find_rank(launcher.id(), 0), find_rank(launcher.id(), 1)};
  launcher.send(SIGKILL);
  for (const pid_t rank : ranks) {
    ASSERT_NE(rank, 0);
    wait_for_end(rank);
  }
}

TEST(LaunchReplicas, MpirunsBannerOfAFailureIsDroppedThoughItComesInPieces) {
  const TempDir only;
  const std::string rule = std::string(74, '-') + '\n';
  const std::array<std::string, 4> pieces = {"a -\n" + rule, "prterun detected that one or more",
                                             " processes exited\n", rule + rule + "b\n" + rule};
  std::string script = "#!/bin/sh\n";
  for (const std::string& piece : pieces) {
    script += "printf %s '" + piece + "' >&2; /bin/sleep 0.05\n";
  }
  write_file(only / "mpirun", script);
  std::filesystem::permissions(only / "mpirun", std::filesystem::perms::owner_all);
  ProcessOptions options = under_mpi();
  options.environment.push_back("PATH=" + only.path().string());
  Process launcher({CAIRNN_REPLICA_WORKER, "stop_slowly"}, options);
  EXPECT_EQ(launcher.wait().err, "a -\n" + rule + "b\n" + rule);
}

TEST(LaunchReplicas, TheMpirunOfAnotherMpiIsPassedOver) {
  const TempDir other;
  write_file(other / "mpirun", "#!/bin/sh\nexit 9\n");
  std::filesystem::permissions(other / "mpirun", std::filesystem::perms::owner_all);
  ProcessOptions options = under_mpi();
  const char* path = std::getenv("PATH");
  options.environment.push_back("PATH=" + other.path().string() + ":" +
                                (path != nullptr ? path : ""));
  Process launcher({CAIRNN_REPLICA_WORKER, "stop_slowly"}, options);
  EXPECT_TRUE(both_ready(launcher)) << launcher.err();
}

TEST(LaunchReplicas, TheyKeepTheUsersSearchPaths) {
  const Words paths = {std::string("PATH=/bin:") + std::getenv("PATH"), "LD_LIBRARY_PATH=/mine"};
  ProcessOptions options = under_mpi();
  options.environment = options.environment + paths;
  Process launcher({CAIRNN_REPLICA_WORKER, "stop_slowly"}, options);
  ASSERT_TRUE(both_ready(launcher)) << launcher.err();
  EXPECT_THAT(environment_of(find_rank(launcher.id(), 0)), ::testing::IsSupersetOf(paths));
}

TEST(LaunchReplicas, AMissingMpirunIsNamed) {
  const TempDir empty;
  ProcessOptions options = under_mpi();
  options.environment.push_back("PATH=" + empty.path().string());
  EXPECT_THAT(run_process({CAIRNN_REPLICA_WORKER, "stop_slowly"}, options).err,
              HasSubstr("needs mpirun on the PATH"));
}

}  // namespace
}  // namespace cairnn::testing
