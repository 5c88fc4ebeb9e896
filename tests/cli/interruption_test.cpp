#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Interruption : public ResumeFixture {
 protected:
  static bool has_begun(Process& process) {
    return process.wait_until(
        [&] { return process.err().find("parameters") != std::string::npos; });
  }
};

TEST_F(Interruption, KillsAtRandomMomentsLeaveTheBitsOfAnUnbrokenRun) {
  const Words flags = stateful({"--save_every=2", "--max_to_keep=1", "--train_frac=0.5"});
  const auto began = std::chrono::steady_clock::now();
  train(flags);
  // It only spreads the kills over a whole run, from start-up to the final test.
  const auto whole_run = std::chrono::steady_clock::now() - began;
  fs::rename(folder_ / "run", folder_ / "unbroken");

  std::minstd_rand random(1);
  int kills = 0;
  for (int round = 0; round < 6; ++round) {
    for (int attempt = 0; attempt < 5; ++attempt) {
      Process process = start(flags);
      std::this_thread::sleep_for(whole_run * (random() % 1000) / (1000 + 400 * round));
      process.send(SIGKILL);
      const Outcome outcome = process.wait();
      ASSERT_TRUE(outcome.signal == SIGKILL || outcome.exit_code == 0) << outcome;
      kills += outcome.signal == SIGKILL ? 1 : 0;
    }
    train(flags);
    ASSERT_TRUE(same_state("run", "unbroken"));
    EXPECT_EQ(read("run/result.json"), read("unbroken/result.json"));
    EXPECT_EQ(curves("run"), curves("unbroken"));
    fs::remove_all(folder_ / "run");
  }
  EXPECT_GT(kills, 0);
}

TEST_F(Interruption, EachStopSignalSavesAndStops) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXCPU}) {
    fs::remove_all(folder_ / "run");
    Process process = start_endless();
    ASSERT_TRUE(has_begun(process));
    process.send(signal);
    process.send(signal == SIGINT ? 0 : signal);
    const Outcome outcome = process.wait();

    EXPECT_EQ(outcome.exit_code, 128 + signal) << outcome;
    EXPECT_THAT(steps_in("run"), ElementsAre(read_json("run/result.json")["step"]));
  }
}

TEST_F(Interruption, AHangUpSavesAlthoughTheTerminalIsGone) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  Process process = start_endless(
      {}, {"sh", "-c", R"(exec setsid --ctty "$@" <>"$0" >&0 2>&0)", ptsname(terminal)});
  ASSERT_TRUE(process.wait_until([&] { return exists("run/metrics.jsonl"); })) << process.err();
  close(terminal);

  EXPECT_EQ(process.wait().exit_code, 128 + SIGHUP);
  EXPECT_THAT(steps_in("run"), ElementsAre(read_json("run/result.json")["step"]));
}

TEST_F(Interruption, IgnoredSighupAndSigxcpuStayIgnoredAndSigusr2Saves) {
  Process process = start_endless({}, {"sh", "-c", R"(trap "" XCPU; exec nohup "$@")", "sh"});
  ASSERT_TRUE(has_begun(process));
  for (const int signal : {SIGHUP, SIGXCPU, SIGUSR2}) process.send(signal);
  ASSERT_TRUE(process.wait_until([&] { return !steps_in("run").empty(); }));
  // The first stop signal decides the exit code.
  process.send(SIGINT);
  EXPECT_EQ(process.wait().exit_code, 128 + SIGINT);
}

TEST_F(Interruption, ASignalDuringValidationLeavesItToTheNextStart) {
  write("corpus.txt", prose(1'000'000));
  const Words flags = {"--train_frac=0.0002", "--valid_frac=0.999", "--num_epochs=2", "--verbose=1",
                       "--hidden_size=48"};
  Process process = start(flags);
  ASSERT_TRUE(
      process.wait_until([&] { return process.err().find("step 1:") != std::string::npos; }));
  process.send(SIGTERM);
  EXPECT_THAT(process.wait().exit_code, ::testing::AnyOf(128 + SIGTERM, 0));
  train(flags);
  fs::rename(folder_ / "run", folder_ / "stopped");
  train(flags);

  EXPECT_TRUE(same_state("stopped", "run"));
  EXPECT_EQ(curves("stopped"), curves("run"));
}

TEST_F(Interruption, Sigusr1SavesAndGoesOnWhileASecondTrainerIsRefused) {
  Process process = start_endless();
  ASSERT_TRUE(has_begun(process));
  process.send(SIGUSR1);
  ASSERT_TRUE(process.wait_until([&] { return !steps_in("run").empty(); }));

  const Outcome second = cairnn(train_words({}));
  EXPECT_EQ(second.exit_code, 2) << second;
  EXPECT_THAT(second.err, HasSubstr("run"));
  EXPECT_TRUE(process.running());
}

TEST_F(Interruption, TheClockSavesAndStops) {
  Process process = start_endless({"--save_interval=0.01"});
  ASSERT_TRUE(
      process.wait_until([&] { return exists("run/save_model") && steps_in("run").size() > 1; }));
  process.send(SIGKILL);
  process.wait();

  const Outcome outcome = start_endless({"--max_time=0.05"}).wait();
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("stopped"));
}

TEST_F(Interruption, EachDamageToTheNewestCheckpointFallsBackToTheSameBits) {
  const Words flags =
      stateful({"--num_epochs=1", "--n_save=1", "--save_every=3", "--restore=strict"});
  train(flags);
  fs::rename(folder_ / "run", folder_ / "unbroken");
  Words stopped = flags;
  stopped.push_back("--max_steps=6");
  train(stopped);
  fs::rename(folder_ / "run", folder_ / "whole");

  int files = 0;
  for (const auto& entry : fs::directory_iterator(folder_ / "whole/save_model/model-6")) {
    ++files;
    const std::string bytes = read_file(entry.path());
    std::string flipped = bytes;
    flipped[flipped.size() - 3] ^= 4;
    for (const std::string& damaged : {flipped, bytes.substr(0, bytes.size() / 2), std::string()}) {
      SCOPED_TRACE(entry.path().string() + ", bytes: " + std::to_string(damaged.size()));
      fs::remove_all(folder_ / "run");
      fs::copy(folder_ / "whole", folder_ / "run", fs::copy_options::recursive);
      const fs::path file = folder_ / "run/save_model/model-6" / entry.path().filename();
      fs::remove(file);
      if (!damaged.empty()) write_file(file, damaged);

      EXPECT_EQ(cairnn({"ckpt", "verify", "run"}).exit_code, 1);
      EXPECT_THAT(train(flags).err, AllOf(HasSubstr("warning"), HasSubstr("model-6"),
                                          HasSubstr("model-3 at step 3")));
      EXPECT_TRUE(same_state("run", "unbroken"));
      EXPECT_EQ(curves("run"), curves("unbroken"));
    }
  }
  EXPECT_EQ(files, 8);
}

TEST_F(Interruption, WhenAllCheckpointsAreDamagedNothingStartsAfresh) {
  train({"--max_steps=3"});
  write("run/save_model/model-3/model.safetensors", "cut");
  const Outcome outcome = cairnn(train_words({}));
  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_TRUE(exists("run/save_model/model-3/manifest.json"));
}

TEST_F(Interruption, OnAFullDiskTrainingGoesOnAndOnlyTheLastSaveIsFatal) {
  train({"--max_steps=4", "--max_to_keep=1", "--save_every=6"});
  // A limit on file sizes fails each write of tensors, as a full disk would.
  const Outcome outcome = start({}, {"prlimit", "--fsize=8192"}).wait();

  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("model-6"), HasSubstr("model-12"), HasSubstr("model-18")));
  EXPECT_THAT(steps_in("run"), ElementsAre(4));
  EXPECT_THAT(train().out, HasSubstr("finished at step 18"));
}

TEST_F(Interruption, AnExplodingLossExitsOneAndTheGoodCheckpointsRemain) {
  train({"--num_epochs=9", "--max_steps=20", "--max_to_keep=1", "--save_every=1"});
  const std::string good = weights("run");
  const Outcome outcome = cairnn(train_words({"--num_epochs=9", "--learning_rate=1e38"}));

  EXPECT_EQ(outcome.exit_code, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("diverged"));
  EXPECT_THAT(steps_in("run/save_model"), ElementsAre(20));
  EXPECT_TRUE(weights("run") == good);
  EXPECT_THAT(train({"--num_epochs=2"}).out, HasSubstr("finished at step 36"));
}

}  // namespace
}  // namespace cairnn::testing
