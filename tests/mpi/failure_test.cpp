// How a job of replicas stops, fails and is refused.

#include <gmock/gmock.h>
#include <sys/shm.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "mpi/training.h"
#include "support/slow_rclone.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Its first epoch has millions of steps, so it saves only when told to.
class EndlessRun : public ReplicaTraining {
 protected:
  EndlessRun() { write_corpus(8'000'000); }

  const Words endless = {"--batch_size", "2", "--num_unrollings", "1", "--valid_frac", "0"};

  bool wait_for_steps(Process& job) const {
    return job.wait_until([&] {
      std::error_code error;
      return std::filesystem::file_size(folder / "run/metrics.jsonl", error) > 0 && !error;
    });
  }

  std::vector<ckpt::CheckpointInfo> checkpoints() const {
    if (!std::filesystem::exists(folder / "run/save_model")) return {};
    return ckpt::list_checkpoints(folder / "run/save_model");
  }

  bool is_saving() const {
    for (const auto& entry : std::filesystem::directory_iterator(folder / "run/save_model")) {
      if (entry.is_directory() && entry.path().extension() == ".tmp") return true;
    }
    return false;
  }

  /// Every tensor of the only checkpoint, each replica's too, is as after that step of another run.
  void expect_one_checkpoint_of_one_step() const {
    ASSERT_EQ(checkpoints().size(), 1);
    const std::int64_t step = checkpoints()[0].step.value();
    train("unbroken", 2, step, endless);
    EXPECT_THAT(differing_tensors(checkpoint("run", step), checkpoint("unbroken", step)),
                IsEmpty());
  }

  /// It leads a process group, as a shell's job does.
  Words job_command(const Words& wrapper = {}) const {
    return Words{"setsid"} + wrapper + command("run", endless + Words{"--replicas", "2"});
  }

  void expect_clean_stop(const std::function<void(Process&)>& send, int signal = SIGTERM,
                         const Words& wrapper = {}) const {
    Process job(job_command(wrapper), options());
    ASSERT_TRUE(wait_for_steps(job)) << job.err();
    send(job);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.exit_code, 128 + signal) << outcome;
    expect_one_checkpoint_of_one_step();
  }
};

TEST_F(EndlessRun, SigtermToOneRankGivesOneCheckpoint) {
  expect_clean_stop([](Process& job) { signal_rank(job, 1, SIGTERM); });
}

TEST_F(EndlessRun, SigtermToEveryProcessGivesOneCheckpoint) {
  // As a scheduler does it: to the ranks, to mpirun and to what started that.
  expect_clean_stop([](Process& job) {
    const pid_t first = find_rank(job.id(), 0);
    for (const pid_t process : {parent_of(first), find_rank(job.id(), 1), first, job.id()}) {
      ASSERT_GT(process, 1);
      kill(process, SIGTERM);
    }
  });
}

TEST_F(EndlessRun, SigtermToTheCommandGivesOneCheckpoint) {
  expect_clean_stop([](Process& job) { job.send(SIGTERM); });
}

TEST_F(EndlessRun, AHangUpOfTheProcessGroupGivesOneCheckpointThoughNobodyReads) {
  // The reader of the output ends at the hang-up, as a terminal does.
  const Words piped = {"bash", "-c", R"(exec "$@" > >(cat >&2) 2>&1)", "bash"};
  expect_clean_stop([](Process& job) { kill(-job.id(), SIGHUP); }, SIGHUP, piped);
}

TEST_F(EndlessRun, SigxcpuToTheProcessGroupGivesOneCheckpoint) {
  expect_clean_stop([](Process& job) { kill(-job.id(), SIGXCPU); }, SIGXCPU);
}

TEST_F(EndlessRun, UnderNohupAHangUpIsIgnoredAndSigusr2Saves) {
  Process job(job_command({"nohup"}), options());
  ASSERT_TRUE(wait_for_steps(job)) << job.err();
  kill(-job.id(), SIGHUP);
  signal_rank(job, 1, SIGHUP);
  kill(-job.id(), SIGUSR2);
  ASSERT_TRUE(job.wait_until([&] { return !checkpoints().empty(); })) << job.err();
  job.send(SIGTERM);
  EXPECT_EQ(job.wait().exit_code, 128 + SIGTERM);
  // The stop's, and one for each step in which a replica got the request.
  EXPECT_THAT(checkpoints().size(), ::testing::AnyOf(2, 3));
}

TEST_F(EndlessRun, KillingEveryProcessLeavesNoSharedMemory) {
  Process job(job_command(), options());
  ASSERT_TRUE(wait_for_steps(job)) << job.err();
  const pid_t first = find_rank(job.id(), 0);
  const std::array processes = {job.id(), parent_of(first), first, find_rank(job.id(), 1)};
  ASSERT_THAT(processes, ::testing::Each(::testing::Gt(1)));
  Words memory;
  for (const pid_t process : processes) memory = memory + shared_memory_of(process);
  ASSERT_FALSE(memory.empty());

  for (const pid_t process : processes) kill(process, SIGSTOP);  // so that none can clean up
  for (const pid_t process : processes) kill(process, SIGKILL);
  for (const pid_t process : processes) wait_for_end(process);
  for (const std::string& file : memory) {
    EXPECT_FALSE(std::filesystem::exists(file)) << file;
    // A segment that is marked for removal goes as the kernel takes its last user apart.
    shmid_ds segment{};
    if (file.starts_with("/SYSV") && shmctl(std::stoi(file.substr(5)), IPC_STAT, &segment) == 0) {
      EXPECT_NE(segment.shm_perm.mode & SHM_DEST, 0) << file;
    }
  }
}

TEST_F(EndlessRun, SigtermToMpirunGivesOneCheckpoint) {
  Process job(
      mpirun({"-n", "2", "--mca", "odls_base_sigkill_timeout", "3"}) + command("run", endless),
      options());
  ASSERT_TRUE(wait_for_steps(job)) << job.err();
  job.send(SIGTERM);
  EXPECT_NE(job.wait().exit_code, 0);
  expect_one_checkpoint_of_one_step();
}

TEST_F(EndlessRun, Sigusr1SavesAndGoesOn) {
  Process job(command("run", endless + Words{"--replicas", "2"}), options());
  ASSERT_TRUE(wait_for_steps(job)) << job.err();
  signal_rank(job, 1, SIGUSR1);
  ASSERT_TRUE(job.wait_until([&] { return !checkpoints().empty(); })) << job.err();
  job.send(SIGINT);
  EXPECT_EQ(job.wait().exit_code, 128 + SIGINT);
  EXPECT_EQ(checkpoints().size(), 2);
}

TEST_F(EndlessRun, ARequestForASaveKillsNoReplicaThatIsStillStarting) {
  // The launcher too needs a moment to take the signal, and is shielded until then.
  Process job(job_command({"sh", "-c", "trap '' USR2; echo ready; exec \"$@\"", "sh"}), options());
  ASSERT_TRUE(job.wait_until([&] { return !job.out().empty(); })) << job.err();
  while (job.running() && checkpoints().empty()) {
    job.send(SIGUSR2);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  job.send(SIGTERM);
  EXPECT_EQ(job.wait().exit_code, 128 + SIGTERM) << job.err();
}

struct RankLoss {
  const char* name;
  int rank;
  int signal;
  bool during_save;
};

class LostRank : public EndlessRun, public ::testing::WithParamInterface<RankLoss> {
 protected:
  /// Leaves the rank stopped at a moment when a checkpoint is half written.
  bool stop_during_save(Process& job, pid_t rank) const {
    return job.wait_until([&] {
      kill(rank, SIGSTOP);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      if (is_saving()) return true;
      kill(rank, SIGCONT);
      return false;
    });
  }
};

TEST_P(LostRank, EndsTheJobWithAMessageAndTheSameCommandResumes) {
  const RankLoss loss = GetParam();
  const Words flags = endless + Words{"--save_every",      loss.during_save ? "1" : "500",
                                      "--max_to_keep",     "2",
                                      "--replica_timeout", "5"};
  Process job(command("run", flags + Words{"--replicas", "2"}), options());
  ASSERT_TRUE(job.wait_until([&] { return !checkpoints().empty(); })) << job.err();
  const std::array ranks = {find_rank(job.id(), 0), find_rank(job.id(), 1)};
  ASSERT_THAT(ranks, ::testing::Each(::testing::Gt(0)));
  ASSERT_TRUE(!loss.during_save || stop_during_save(job, ranks[loss.rank])) << job.err();
  kill(ranks[loss.rank], loss.signal);

  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err,
              HasSubstr(loss.signal == SIGKILL ? "died (Killed)" : "heard nothing from"));
  for (const pid_t rank : ranks) wait_for_end(rank);
  for (const ckpt::CheckpointInfo& each : checkpoints())
    EXPECT_NO_THROW(ckpt::Reader::open(each.path).verify());

  const std::int64_t step = checkpoints().back().step.value();
  EXPECT_THAT(train("run", 2, step + 3, flags).err,
              HasSubstr("at step " + std::to_string(step) + "\n"));
  train("unbroken", 2, step + 3, endless);
  EXPECT_THAT(differing_tensors(checkpoint("run", step + 3), checkpoint("unbroken", step + 3)),
              IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Replica, LostRank,
                         ::testing::Values(RankLoss{"KilledInAStep", 1, SIGKILL, false},
                                           RankLoss{"StoppedInAStep", 1, SIGSTOP, false},
                                           RankLoss{"KilledInASave", 1, SIGKILL, true},
                                           RankLoss{"WriterKilledInASave", 0, SIGKILL, true},
                                           RankLoss{"WriterStoppedInASave", 0, SIGSTOP, true}),
                         [](const auto& loss) { return loss.param.name; });

class RefusedReplicas : public ReplicaTraining {
 protected:
  void expect_refusal(const Outcome& outcome, const std::string& cause) const {
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_EQ(count_of(outcome.err, "error: "), 1) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_FALSE(std::filesystem::exists(folder / "run"));
  }

  Outcome run_without_mpirun(const Words& argv) const {
    return run_process(
        argv, {.folder = folder.path(), .environment = {"PATH=" + folder.path().string()}});
  }
};

TEST_F(RefusedReplicas, MoreThanStreams) {
  expect_refusal(run(mpirun({"-n", "3"}) + command("run", {"--batch_size", "2"})),
                 "3 replicas but only 2 streams");
}

TEST_F(RefusedReplicas, BeforeAnyProcessStarts) {
  write_file(folder / "corpus.gz", "\x1F\x8B\x08");
  const std::pair<Words, const char*> mistakes[] = {
      {{"train", "--replicas=1000", "--data_file=corpus.txt"}, "more than the 20 streams"},
      {{"bench", "train", "--replicas=1000"}, "more than the 20 streams"},
      {{"train", "--replicas=2", "--data_file=absent"}, "absent does not exist"},
      {{"train", "--replicas=2", "--data_file=corpus.gz"}, "gzip"},
      {{"train", "--replicas=2", "--data_file=-"}, "is a pipe"},
      {{"train", "--replicas=2", "--init_dir=absent"}, "absent is not a run folder"},
      {{"train", "--replicas=2", "--data_file=corpus.txt", "--valid_frac=0.5"}, "more than 1"}};
  for (const auto& mistake : mistakes) {
    expect_refusal(run_without_mpirun(program_argv(mistake.first)), mistake.second);
  }
}

TEST_F(RefusedReplicas, ByTheBatchOfTheRunThatTheyContinue) {
  train("saved", 1, 1, {"--batch_size", "30"});
  for (const char* folder_flag : {"--output_dir=saved", "--init_dir=saved"}) {
    expect_refusal(run_without_mpirun(program_argv({"train", folder_flag, "--replicas=31"})),
                   "more than the 30 streams");
    expect_refusal(
        run_without_mpirun(program_argv({"train", folder_flag, "--replicas=30", "--device=cpu"})),
        "needs mpirun");
  }
}

TEST_F(RefusedReplicas, AsSlurmTasksWithoutPmix) {
  const Words task = {"env", "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID=0"};
  expect_refusal(run(task + command("run", {})), "srun started 2 tasks without PMIx");
}

TEST_F(RefusedReplicas, WithDifferentCorpora) {
  write_corpus(1400, "other.txt", 2);
  expect_refusal(run(mpirun({"-n", "1"}) + command("run", {}) + Words{":", "-n", "1"} +
                     command("run", {"--data_file", "other.txt"})),
                 "different corpora");
}

TEST_F(RefusedReplicas, WithDifferentSettings) {
  expect_refusal(run(mpirun({"-n", "1"}) + command("run", {}) + Words{":", "-n", "1"} +
                     command("run", {"--seed", "5"})),
                 "different settings");
}

#ifdef CAIRNN_HAS_SIMULATOR
TEST_F(RefusedReplicas, TwoOnOneGpu) {
  device = "cuda";
  ProcessOptions one_gpu = options();
  one_gpu.environment.emplace_back("CAIRNN_SIM_GPUS=1");
  expect_refusal(run_process(command("run", {"--replicas", "2"}), one_gpu), "--replicas 2 with");
  expect_refusal(run_process(mpirun({"-n", "2"}) + command("run", {}), one_gpu), "same GPU");
}

TEST_F(ReplicaTraining, AutoMeansTheCpuUnlessEveryReplicaHasAGpu) {
  device = "cuda";
  const Words program = command("run", {"--device", "auto", "--max_steps", "1"});
  const Outcome outcome = run(mpirun({"-n", "1"}) + program +
                              Words{":", "-n", "1", "env", "CAIRNN_SIM_FAULT=no_gpu"} + program);
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("cpu"));
}
#endif

TEST_F(ReplicaTraining, ARepeatedFlagIsWarnedOfOnce) {
  const Words flags = {"--seed=1", "--seed=2", "--max_steps=1"};
  for (const Words& argv : {command("own", flags + Words{"--replicas=2"}),
                            mpirun({"-n", "2"}) + command("launched", flags)}) {
    const Outcome outcome = run(argv);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_EQ(count_of(outcome.err, "--seed is given more than once"), 1) << outcome;
  }
}

TEST_F(ReplicaTraining, WaitsForASlowMirrorPastTheReplicaTimeout) {
  train("run", 2, 2, {"--mirror=copy"});
  std::filesystem::remove_all(folder / "run");
  const Words flags = {"--replicas=2", "--replica_timeout=5", "--mirror=:local:copy",
                       "--max_steps=4"};
  const Outcome outcome = run_process(command("run", flags), with_slow_rclone(options(), 7));
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("fetched step 2 "));
  EXPECT_TRUE(exists(folder / "asked")) << "another rclone ran";
}

TEST_F(ReplicaTraining, DriftedWeightsStopTheRunUnsaved) {
  const Outcome outcome =
      run(mpirun({"-n", "2", CAIRNN_REPLICA_WORKER, "drift", "corpus.txt", "run"}));
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("drifted"));
  EXPECT_EQ(ckpt::latest_checkpoint(folder / "run"), std::nullopt);
}

TEST_F(ReplicaTraining, UnevenSharesGiveAllTheSameMetricsAndOneObserverStopsAll) {
  const Outcome outcome = run(mpirun({"-n", "2", CAIRNN_REPLICA_WORKER, "metrics", "run"}));
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  // The second epoch has the levels 1, 2 and 3, twice.
  EXPECT_EQ(count_of(outcome.out, "step 4, best 9.000000, tilted 28.000000 / 12.000000\n"), 2)
      << outcome;
}

TEST_F(ReplicaTraining, ASumOfLossesOverShortRaggedBatchesTrainsAsOnOneReplica) {
  const Outcome outcome = run(mpirun({"-n", "2", CAIRNN_REPLICA_WORKER, "sequences"}));
  EXPECT_EQ(count_of(outcome.out, "alike\n"), 2) << outcome;
}

TEST_F(ReplicaTraining, BenchTrainReportsOnceForAllReplicas) {
  const Outcome outcome =
      run(program_argv({"bench", "train", "--replicas", "2", "--device", "cpu", "--hidden_size",
                        "8", "--seconds", "0", "--rounds", "3", "--save_every", "2", "--json"}));
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_EQ(count_of(outcome.out, "\"replicas\": 2"), 1) << outcome;
  EXPECT_EQ(count_of(outcome.out, "\"overhead_interval\": ["), 2) << outcome;
}

}  // namespace
}  // namespace cairnn::testing
