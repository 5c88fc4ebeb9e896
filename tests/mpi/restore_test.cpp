// Any checkpoint goes on with any number of replicas, on the CPU and on the simulated GPU.

#include <gmock/gmock.h>

#include <cmath>
#include <set>
#include <sstream>

#include "mpi/training.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::int64_t kUnrollings = 4;
constexpr std::int64_t kTrainCharacters = 1260;
constexpr std::int64_t kHidden = 8;

class ReplicaRestore : public ReplicaTraining, public ::testing::WithParamInterface<std::string> {
 protected:
  ReplicaRestore() { device = GetParam(); }
};

/// The positions that the epoch has yet to read, and the `already_read` before each stream's
/// cursor.
std::multiset<std::int64_t> unread_positions(const ckpt::Reader& checkpoint,
                                             std::int64_t already_read) {
  using Numbers = std::vector<std::int64_t>;
  const auto& cursors = std::get<Numbers>(checkpoint.scalars().at("trainer/data/cursors"));
  const auto& unread = std::get<Numbers>(checkpoint.scalars().at("trainer/data/unread"));
  std::multiset<std::int64_t> positions;
  for (std::size_t stream = 0; stream < cursors.size(); ++stream) {
    for (std::int64_t i = -already_read; i < unread[stream]; ++i) {
      positions.insert((cursors[stream] + i + kTrainCharacters) % kTrainCharacters);
    }
  }
  return positions;
}

/// The largest difference in the carried state of streams `first` to `end`.
double state_difference(const ckpt::Reader& one, const ckpt::Reader& other, std::int64_t first,
                        std::int64_t end) {
  double largest = -1;
  for (const ckpt::TensorInfo& tensor : one.tensors()) {
    if (!tensor.key.starts_with("trainer/carried")) continue;
    const std::vector<double> a = one.load(tensor.key).to_doubles();
    const std::vector<double> b = other.load(tensor.key).to_doubles();
    const std::int64_t other_streams = other.tensor(tensor.key).shape[1];
    for (std::int64_t layer = 0; layer < tensor.shape[0]; ++layer) {
      for (std::int64_t i = first * kHidden; i < end * kHidden; ++i) {
        largest = std::max(largest, std::abs(a[layer * tensor.shape[1] * kHidden + i] -
                                             b[layer * other_streams * kHidden + i]));
      }
    }
  }
  EXPECT_GE(largest, 0) << "no carried state was saved";
  return largest;
}

TEST_P(ReplicaRestore, ARunContinuedOnOneTwoThreeThenOneMatchesAnUnbrokenOne) {
  train("unbroken", 1, 36);
  // The three replicas cross the end of the first epoch, at step 29.
  train("run", 1, 8);
  train("run", 2, 22);
  train("run", 3, 32);
  train("run", 1, 36);
  EXPECT_TRUE(std::filesystem::exists(checkpoint_path("run", 32) / "replica-2.safetensors"));
  EXPECT_LT(weight_distance(checkpoint("run", 36), checkpoint("unbroken", 36)), 1e-3);
  EXPECT_GT(weight_distance(checkpoint("run", 32), checkpoint("unbroken", 36)), 1e-2);
}

TEST_P(ReplicaRestore, LockedMasksAreTheSameOnAnyCount) {
  train("one", 1, 8, {"--locked_dropout"});
  train("two", 2, 8, {"--locked_dropout"});
  EXPECT_LT(weight_distance(checkpoint("two", 8), checkpoint("one", 8)), 1e-3);
}

TEST_P(ReplicaRestore, ResumingOnTheSameCountGivesTheSameBits) {
  const Words flags = {"--update_cycle",   "2",   "--ema_decay",     "0.9",
                       "--weight_dropout", "0.1", "--progress_freq", "4"};
  train("unbroken", 3, 17, flags);
  train("run", 3, 7, flags);
  train("run", 3, 17, flags);
  EXPECT_THAT(differing_tensors(checkpoint("run", 17), checkpoint("unbroken", 17)), IsEmpty());
  const auto losses_of = [&](const char* name) {
    std::vector<double> losses;
    std::istringstream lines(read_file(folder / name / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      losses.push_back(std::stod(line.substr(line.find(':', line.find("\"loss\"")) + 1)));
    }
    return losses;
  };
  EXPECT_GE(losses_of("run").size(), 4);
  EXPECT_EQ(losses_of("run"), losses_of("unbroken"));
}

TEST_P(ReplicaRestore, ExamplesOfSubwordsGoOnWithAnyCountAndOnTheSameToTheSameBits) {
  write_corpus(2500);
  write_corpus(300, "valid.txt", 2);
  const Words flags = {"--examples",    "lines",        "--tokenizer",       "unigram:280",
                       "--tie_weights", "--valid_file", folder / "valid.txt"};
  train("unbroken", 2, 36, flags);
  train("run", 2, 9, flags);
  copy_run("run", "other");
  train("run", 2, 36, flags);
  EXPECT_THAT(differing_tensors(checkpoint("run", 36), checkpoint("unbroken", 36)), IsEmpty());
  EXPECT_THAT(read_file(folder / "run/result.json"), HasSubstr(R"("replicas": 2)"));

  train("other", 3, 30, flags);
  train("other", 1, 36, flags);
  EXPECT_EQ(checkpoint("other", 36).scalars().at("trainer/data/epochs_started"),
            ckpt::Scalar(std::int64_t{2}));
  EXPECT_LT(weight_distance(checkpoint("other", 36), checkpoint("unbroken", 36)), 1e-3);
}

TEST_F(ReplicaTraining, AGlobThatIsTooLongForMpirunReachesEveryReplica) {
  Words flags = {"--data_file"};
  for (int k = 0; k < 700; ++k) {
    flags.push_back(folder / "texts" / (std::string(200, 'x') + std::to_string(k)));
    write_file(flags.back(), "stone\n");
  }
  EXPECT_THAT(train("run", 2, 1, flags).err, HasSubstr(": 4200 characters"));
}

TEST_P(ReplicaRestore, AGrownBatchWarnsOfNewReplicasKeepsOldStreamsAndReadsTheRestOnce) {
  train("one", 1, 6, {"--batch_size", "3"});
  for (const char* copy : {"2", "4"}) copy_run("one", copy);
  train("one", 1, 7, {"--batch_size", "3"});

  for (const int replicas : {2, 4}) {
    const std::string name = std::to_string(replicas);
    const Outcome outcome =
        train(name, replicas, 7, {"--batch_size", std::to_string(3 * replicas)});
    for (int rank = 0; rank < replicas; ++rank) {
      EXPECT_EQ(count_of(outcome.err, "missing replica " + std::to_string(rank)), rank > 0)
          << outcome;
    }
    // Step 7's forward pass depends only on the weights and the state after step 6.
    EXPECT_LT(state_difference(checkpoint(name, 7), checkpoint("one", 7), 0, 3), 1e-5);
    EXPECT_EQ(unread_positions(checkpoint(name, 7), kUnrollings),
              unread_positions(checkpoint("one", 6), 0));
  }
}

class LostReplicaFile : public ReplicaRestore {
 protected:
  /// Leaves step 6 of the runs "deleted" and "flipped" without a whole file for replica 1.
  void SetUp() override {
    train("whole", 2, 7, {"--save_every", "3"});
    for (const char* name : {"deleted", "flipped"}) {
      copy_run("whole", name);
      std::filesystem::remove_all(checkpoint_path(name, 7));
    }
    std::filesystem::remove(checkpoint_path("deleted", 6) / "replica-1.safetensors");
    const auto file = checkpoint_path("flipped", 6) / "replica-1.safetensors";
    std::string bytes = read_file(file);
    bytes[bytes.size() - 3] ^= 1;
    write_file(file, bytes);
  }
};

TEST_P(LostReplicaFile, BackupWarnsAndGoesOnFromThatCheckpoint) {
  for (const char* name : {"deleted", "flipped"}) {
    const Outcome outcome = train(name, 2, 7);
    EXPECT_EQ(count_of(outcome.err, "missing replica"), 1) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("missing replica 1"));
    EXPECT_THAT(outcome.err, HasSubstr("model-6 at step 6"));
    EXPECT_EQ(state_difference(checkpoint(name, 7), checkpoint("whole", 7), 0, 6), 0);
    EXPECT_GT(state_difference(checkpoint(name, 7), checkpoint("whole", 7), 6, 11), 1e-4);
  }
}

TEST_P(LostReplicaFile, StrictTakesTheCheckpointBefore) {
  for (const char* name : {"deleted", "flipped"}) {
    const Outcome outcome = train(name, 2, 7, {"--restore", "strict"});
    EXPECT_THAT(outcome.err, HasSubstr("model-6"));
    EXPECT_THAT(outcome.err, HasSubstr("model-3 at step 3"));
    EXPECT_THAT(differing_tensors(checkpoint(name, 7), checkpoint("whole", 7)), IsEmpty());
  }
}

#ifdef CAIRNN_HAS_SIMULATOR
const auto kReplicaDevices = ::testing::Values("cpu", "cuda");
#else
const auto kReplicaDevices = ::testing::Values("cpu");
#endif
const auto kByDevice = [](const auto& parameter) { return parameter.param; };
INSTANTIATE_TEST_SUITE_P(On, ReplicaRestore, kReplicaDevices, kByDevice);
INSTANTIATE_TEST_SUITE_P(On, LostReplicaFile, kReplicaDevices, kByDevice);

TEST_F(ReplicaTraining, AllReplicasEndWithOneMessageWhenTheFolderIsMoved) {
  write_corpus(8'000'000);
  Process job(command("run", {"--replicas", "2", "--batch_size", "2", "--num_unrollings", "1"}),
              options());
  ASSERT_TRUE(
      job.wait_until([&] { return std::filesystem::exists(folder / "run/metrics.jsonl"); }));
  std::filesystem::rename(folder / "run", folder / "moved");
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_EQ(count_of(outcome.err, "run was deleted, moved or replaced"), 1) << outcome;
  EXPECT_FALSE(std::filesystem::exists(folder / "run"));
}

TEST_F(ReplicaTraining, StrictRefusesAGrownBatch) {
  train("run", 1, 2);
  const Outcome outcome =
      run(command("run", {"--replicas", "2", "--batch_size", "22", "--restore", "strict"}));
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_EQ(count_of(outcome.err, "--restore backup"), 1) << outcome;
}

TEST_F(ReplicaTraining, ValidationDividedAmongReplicasGivesTheSameScoreAndOneReport) {
  // The validation text makes five streams.
  write_corpus(12'000);
  const Words flags = {"--train_frac", "0.05", "--valid_frac", "0.9", "--num_epochs", "1"};
  const Outcome alone = train("1", 1, 100, flags);
  const Outcome three = train("3", 3, 100, flags);
  const double expected = checkpoint("1", 14).metric().value();
  EXPECT_NEAR(checkpoint("3", 14).metric().value(), expected, 1e-4 * expected);
  EXPECT_EQ(count_of(three.out, "finished at step 14"), 1) << three;
  EXPECT_EQ(count_of(three.err, "valid"), count_of(alone.err, "valid")) << three;
}

TEST_F(ReplicaTraining, OverTcpOnlyRankZeroNeedsToSeeTheRunFolder) {
  const TempDir elsewhere;
  const auto train_apart = [&](const std::string& step) {
    const Words program = command("run", {"--max_steps", step});
    const Outcome outcome = run(mpirun({"--mca", "btl", "self,tcp", "-n", "1"}) + program +
                                Words{":", "-n", "1", "-wdir", elsewhere.path()} + program);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome.err;
  };
  train_apart("10");
  EXPECT_THAT(train_apart("32"), HasSubstr("at step 10"));
  EXPECT_TRUE(std::filesystem::is_empty(elsewhere.path()));
  train("unbroken", 2, 32);
  EXPECT_THAT(differing_tensors(checkpoint("run", 32), checkpoint("unbroken", 32)), IsEmpty());
}

#ifdef CAIRNN_RESIDUAL_EXAMPLE
TEST_F(ReplicaTraining, TheFrameworksExampleSavedOnOneReplicaResumesOnTwo) {
  const auto example = [](const char* name, const char* epochs) {
    return Words{CAIRNN_RESIDUAL_EXAMPLE, "corpus.txt", name, epochs, "cpu"};
  };
  for (const Words& argv :
       {example("unbroken", "2"), example("run", "1"), mpirun({"-n", "2"}) + example("run", "2")}) {
    const Outcome outcome = run(argv);
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
  }
  const auto resumed = ckpt::Reader::open(folder / "run");
  EXPECT_TRUE(std::filesystem::exists(resumed.path() / "replica-1.safetensors"));
  EXPECT_LT(weight_distance(resumed, ckpt::Reader::open(folder / "unbroken")), 1e-3);
}
#endif

#ifdef CAIRNN_HAS_SIMULATOR
TEST_F(ReplicaTraining, ARunMovesBetweenCpuReplicasAndSimulatedGpus) {
  train("unbroken", 1, 12);
  train("run", 3, 4);
  device = "cuda";
  train("run", 2, 8);
  device = "cpu";
  train("run", 3, 12);
  EXPECT_LT(weight_distance(checkpoint("run", 12), checkpoint("unbroken", 12)), 1e-3);
}

TEST_F(ReplicaTraining, SimulatedGpusRunThreeLayersInOneCudnnCallAPass) {
  device = "cuda";
  const auto trace_of = [&](const std::string& steps) {
    const std::filesystem::path file = folder / ("trace" + steps);
    const Outcome outcome = run(Words{"env", "CAIRNN_SIM_TRACE=" + file.string()} +
                                command(steps, {"--replicas", "2", "--num_layers", "3", "--dropout",
                                                "0", "--max_steps", steps}));
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return read_file(file);
  };
  const std::string shorter = trace_of("2");
  const std::string longer = trace_of("7");
  for (const char* pass : {"forward", "backward_data", "backward_weights"}) {
    const std::string line = std::string("run compute rnn_") + pass;
    EXPECT_EQ(count_of(longer, line) - count_of(shorter, line), 2 * 5) << pass;
  }
}

TEST_F(ReplicaTraining, SimulatedGpusResumeResidentKernelsToTheBitsOfAnUnbrokenRun) {
  device = "cuda";
  const auto train_until = [&](const char* name, const char* step, const std::string& fault) {
    const Outcome outcome = run(Words{"env", "CAIRNN_SIM_FAULT=" + fault} +
                                command(name, {"--replicas", "2", "--max_steps", step}));
    EXPECT_THAT(outcome.err, HasSubstr("rnn_plans: resident fp32; graphs: true")) << outcome;
  };
  train_until("unbroken", "4", "slow_cudnn");
  train_until("run", "2", "slow_cudnn");
  train_until("run", "4", "none");
  EXPECT_THAT(differing_tensors(checkpoint("run", 4), checkpoint("unbroken", 4)), IsEmpty());
}

TEST_F(ReplicaTraining, EachSimulatedGpuKeepsItsOwnAlgorithmAndOneWarningSpeaksForAll) {
  device = "cuda";
  const auto train_apart = [&](const char* name, const char* step, const std::string& fault) {
    const Words program = command(name, {"--max_steps", step});
    const Outcome outcome =
        run(mpirun({"-n", "1"}) + program +
            Words{":", "-n", "1", "env", "CAIRNN_SIM_FAULT=" + fault} + program);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome.err;
  };
  train_apart("unbroken", "8", "slow_persistent");
  train_apart("run", "4", "slow_persistent");
  const std::string log = train_apart("run", "8", "no_capture");
  EXPECT_THAT(log, HasSubstr("rnn_plans: persistent_small fp32; graphs: false"));
  EXPECT_THAT(log, HasSubstr("replica 1 has other plans: wavefront fp32"));
  EXPECT_EQ(count_of(log, "replica 1: a CUDA graph could not be captured"), 1) << log;
  EXPECT_THAT(differing_tensors(checkpoint("run", 8), checkpoint("unbroken", 8)), IsEmpty());
}
#endif

}  // namespace
}  // namespace cairnn::testing
