// What --max_restarts starts again, and what it never does.

#include <gmock/gmock.h>

#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cairnn/lm/train.h"
#include "mpi/training.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class Restarts : public ReplicaTraining {
 protected:
  const Words restarting = {"--replicas", "2", "--max_restarts", "2"};
  /// It goes on until it is stopped.
  const Words unending = {"--num_epochs", "1000000", "--max_to_keep", "2"};

  std::int64_t latest_step() const {
    const auto saves = folder / "run/save_model";
    if (!std::filesystem::exists(saves)) return 0;
    const std::vector<ckpt::CheckpointInfo> all = ckpt::list_checkpoints(saves);
    return all.empty() ? 0 : all.back().step.value();
  }

  /// Until the attempt with this number has made a checkpoint.
  bool wait_for_attempt(Process& job, int restarts) const {
    if (!job.wait_until([&] { return count_of(job.err(), "; restart ") == restarts; }))
      return false;
    const std::int64_t before = latest_step();
    return job.wait_until([&] { return latest_step() > before; });
  }

  void expect_unbroken_bits_at_a_stop(Process& job, int replicas) const {
    job.send(SIGINT);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.exit_code, 128 + SIGINT) << outcome;
    EXPECT_EQ(count_of(outcome.out, "stopped at step"), 1) << outcome;
    const std::int64_t step = latest_step();
    train("unbroken", replicas, step, unending);
    EXPECT_THAT(differing_tensors(checkpoint("run", step), checkpoint("unbroken", step)),
                IsEmpty());
  }

  /// Trains under an mpirun that at first runs `script` and is killed. There, "$@" is the real one.
  Outcome run_with_first_attempt(const std::string& script, const Words& flags) const {
    const TempDir programs;
    const char* path = std::getenv("PATH");
    write_file(programs / "mpirun", "#!/bin/sh\nPATH='" + std::string(path != nullptr ? path : "") +
                                        "'\nset -- mpirun \"$@\"\nmkdir \"$0.tried\" 2>&- || exec "
                                        "\"$@\"\n" +
                                        script + "\nkill -KILL $$\n");
    std::filesystem::permissions(programs / "mpirun", std::filesystem::perms::owner_all);
    ProcessOptions with_script = options();
    with_script.environment.push_back("PATH=" + programs.path().string());
    return run_process(command("run", flags + restarting + Words{"--json"}), with_script);
  }

  /// Parsing fails unless stdout is one JSON value.
  static nlohmann::json result_after_one_restart(const Outcome& outcome) {
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_EQ(count_of(outcome.err, "; restart "), 1) << outcome;
    return nlohmann::json::parse(outcome.out);
  }

  static void expect_no_restart(const Outcome& outcome, int code, const std::string& cause) {
    EXPECT_EQ(outcome.exit_code, code) << outcome;
    EXPECT_THAT(outcome.err, AllOf(HasSubstr(cause), Not(HasSubstr("; restart "))));
  }

  static constexpr const char* kDiesAtOnce = "";
  static constexpr const char* kDiesAfterItsResult = "\"$@\"";
};

TEST_F(Restarts, KilledReplicasGiveTheBitsOfAnUnbrokenRun) {
  Process job(command("run", unending + restarting + Words{"--overwrite"}), options());
  for (const int rank : {0, 1}) {
    ASSERT_TRUE(wait_for_attempt(job, rank)) << job.err();
    signal_rank(job, rank, SIGKILL);
  }
  ASSERT_TRUE(wait_for_attempt(job, 2)) << job.err();
  EXPECT_THAT(job.err(), HasSubstr("died (Killed); restart 2 of 2\n"));
  EXPECT_EQ(count_of(job.err(), "resuming from"), 2) << job.err();
  expect_unbroken_bits_at_a_stop(job, 2);
}

TEST_F(Restarts, ASilentWriterIsGoneWithItsLockBeforeTheNextAttempt) {
  Process job(command("run", unending + restarting + Words{"--replica_timeout", "5"}), options());
  ASSERT_TRUE(wait_for_attempt(job, 0)) << job.err();
  const pid_t writer = find_rank(job.id(), 0);
  signal_rank(job, 0, SIGSTOP);
  ASSERT_TRUE(wait_for_attempt(job, 1)) << job.err();
  EXPECT_THAT(job.err(), HasSubstr("a replica fell silent; restart 1 of 2\n"));
  EXPECT_NE(kill(writer, 0), 0);
  expect_unbroken_bits_at_a_stop(job, 2);
}

TEST_F(Restarts, WhatADeadMpirunLeavesBehindIsEndedFirst) {
  const Outcome outcome =
      run_with_first_attempt("sleep 1000 >&- 2>&- & echo $! > left", {"--max_steps", "1"});
  EXPECT_EQ(result_after_one_restart(outcome).at("step"), 1);
  EXPECT_NE(kill(std::stoi(read_file(folder / "left")), 0), 0);
}

TEST_F(Restarts, AnMpirunThatOutlivesItsReplicasIsKilled) {
  const Outcome outcome = run_with_first_attempt("sleep 3; kill -STOP $$", {"--max_steps", "1"});
  EXPECT_EQ(result_after_one_restart(outcome).at("step"), 1);
  EXPECT_THAT(outcome.err, HasSubstr("mpirun has hung for 10 s"));
}

TEST_F(Restarts, ALoneProcessIsRestartedWithoutMpi) {
  ProcessOptions no_mpi = options();
  no_mpi.environment.push_back("CAIRNN_PLUGIN_DIR=" + folder.path().string());
  Process job(command("run", unending + Words{"--max_restarts", "1"}), no_mpi);
  ASSERT_TRUE(wait_for_attempt(job, 0)) << job.err();
  const pid_t trainer = child_of(job.id());
  ASSERT_NE(trainer, 0);
  kill(trainer, SIGKILL);
  ASSERT_TRUE(wait_for_attempt(job, 1)) << job.err();
  expect_unbroken_bits_at_a_stop(job, 1);
}

TEST_F(Restarts, EndWhenTheyAreUsedUp) {
  Process job(command("run", unending + Words{"--max_restarts", "1"}), options());
  for (const int restarts : {0, 1}) {
    ASSERT_TRUE(wait_for_attempt(job, restarts)) << job.err();
    const pid_t trainer = child_of(job.id());
    ASSERT_NE(trainer, 0);
    kill(trainer, SIGKILL);
  }
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("died (Killed), and --max_restarts 1 is used up"));
}

TEST_F(Restarts, OverwriteDiscardsTheOldRunWheneverTheFirstAttemptDies) {
  train("run", 1, 5);
  const Words flags = {"--overwrite", "--max_steps", "3"};
  EXPECT_EQ(result_after_one_restart(run_with_first_attempt(kDiesAtOnce, flags)).at("step"), 3);

  const Outcome late =
      run_with_first_attempt(kDiesAfterItsResult, {"--overwrite", "--max_steps", "2"});
  EXPECT_EQ(result_after_one_restart(late).at("step"), 2);
  EXPECT_EQ(count_of(late.err, "resuming from"), 1) << late;
}

TEST_F(Restarts, InitDirAddsItsEpochsOnce) {
  ASSERT_EQ(run(command("run", {"--num_epochs", "1"})).exit_code, 0);
  int epochs = 1;
  for (const char* script : {kDiesAtOnce, kDiesAfterItsResult}) {
    const nlohmann::json result = result_after_one_restart(
        run_with_first_attempt(script, {"--init_dir", "run", "--num_epochs", "2"}));
    EXPECT_EQ(result.at("params").at("num_epochs"), epochs += 2);
    EXPECT_EQ(result.at("finished"), true);
  }
}

TEST_F(Restarts, ResetDecayActsOnce) {
  // No validation beats this score, so each one lowers the rate again.
  train("run", 1, 40, {"--lr_schedule=plateau", "--best_valid_ppl=1"});
  int steps = 40;
  for (const char* script : {kDiesAtOnce, kDiesAfterItsResult}) {
    const Outcome outcome = run_with_first_attempt(
        script, {"--reset_decay", "--max_steps", std::to_string(steps += 40)});
    EXPECT_EQ(result_after_one_restart(outcome).at("step"), steps);
    EXPECT_EQ(count_of(outcome.err, "the plateau decay is dropped"), 1) << outcome;
  }
}

TEST_F(Restarts, MaxTimeCountsOverAllAttempts) {
  const Outcome outcome = run_with_first_attempt("sleep 0.5", unending + Words{"--max_time=0.5"});
  EXPECT_EQ(result_after_one_restart(outcome).at("step"), 1);
}

TEST_F(Restarts, NeverFollowBadInputOrDivergence) {
  expect_no_restart(run(command("diverged", restarting + Words{"--learning_rate", "1e30"})), 1,
                    "training diverged");
  train("run", 1, 1);
  expect_no_restart(run(command("run", restarting + Words{"--seed", "5"})), 2, "cannot change");
  // Not even if a process dies on the way out.
  expect_no_restart(run_with_first_attempt(kDiesAfterItsResult, {"--seed", "5"}), 1,
                    "cannot change");
}

TEST_F(Restarts, NeverFollowOneReplicasOwnErrorThoughTheOthersLoseTouch) {
  expect_no_restart(run({CAIRNN_REPLICA_WORKER, "throw_with_restarts"}), 1, "rank 1's own fault");
}

TEST_F(Restarts, NeverFollowAStopThatComesWithADeath) {
  const Outcome outcome = run_with_first_attempt("kill -TERM $PPID", {"--max_steps", "1"});
  expect_no_restart(outcome, 128 + SIGTERM, "");
  EXPECT_FALSE(std::filesystem::exists(folder / "run"));
}

TEST_F(Restarts, NeverFollowAStopThatOnlyAReplicaHeard) {
  Process job(command("run", unending + restarting + Words{"--replica_timeout", "5"}), options());
  ASSERT_TRUE(wait_for_attempt(job, 0)) << job.err();
  signal_rank(job, 1, SIGSTOP);
  signal_rank(job, 0, SIGHUP);
  job.wait_until([&] { return count_of(job.err(), "; restart ") > 0; });
  job.send(SIGKILL);
  expect_no_restart(job.wait(), 128 + SIGHUP, "the job was told to stop");
}

TEST_F(Restarts, AreRefusedWhereTheyCannotWork) {
  const Words flags = {"--max_restarts", "1"};
  const std::pair<Words, const char*> mistakes[] = {
      {mpirun({"-n", "2"}) + command("run", flags), "that mpirun or srun started"},
      {command("run", flags + Words{"--data_file", "-"}), "each restart reads the whole corpus"},
      {program_argv(Words{"bench", "train"} + flags), "--max_restarts"}};
  for (const auto& [argv, cause] : mistakes) {
    const Outcome outcome = run(argv);
    expect_no_restart(outcome, 2, cause);
    EXPECT_EQ(count_of(outcome.err, "error: "), 1) << outcome;
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "run"));
}

TEST_F(Restarts, AreRefusedByTrainModelAlone) {
  lm::Settings settings;
  settings.set("output_dir", (folder / "run").string());
  settings.set("data_file", (folder / "corpus.txt").string());
  settings.set("max_restarts", "1");
  EXPECT_THAT([&] { lm::train_model(settings); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("needs a second process")));
}

}  // namespace
}  // namespace cairnn::testing
