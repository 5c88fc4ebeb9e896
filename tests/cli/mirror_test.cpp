#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/resume_fixture.h"
#include "support/slow_rclone.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class MirroredRun : public ResumeFixture {
 protected:
  void lose_disk() const { std::filesystem::remove_all(folder_ / "run"); }
};

TEST_F(MirroredRun, HasTheBitsAndCurvesOfAnUnbrokenOneThoughItsFolderIsDeleted) {
  train(stateful({"--output_dir=whole", "--save_every=1"}));
  for (const char* stop : {"--max_steps=7", "--max_steps=16"}) {
    train(stateful({"--mirror=copy", "--save_every=1", stop}));
    lose_disk();
  }
  EXPECT_THAT(train(stateful({"--mirror=copy"})).err, HasSubstr("fetched step 16 from the mirror"));
  EXPECT_TRUE(same_state("run", "whole"));
  EXPECT_TRUE(same_state("copy", "whole"));
  EXPECT_TRUE(same_state("run/best_model", "whole/best_model"));
  EXPECT_EQ(curves("run"), curves("whole"));
  EXPECT_EQ(read("run/result.json"), read("whole/result.json"));
  EXPECT_EQ(read("copy/result.json"), read("whole/result.json"));
  succeed({"ckpt", "verify", "copy"});
  succeed({"sample", "--init_dir=copy", "--length=5"});

  lose_disk();
  EXPECT_THAT(train(stateful({"--mirror=copy"})).err, HasSubstr("already finished"));
  EXPECT_TRUE(exists("run/tensorboard_log/valid"));
  lose_disk();
  succeed({"train", "--init_dir=run", "--mirror=copy", "--num_epochs=1", "--device=cpu"});
  EXPECT_EQ(read_json("copy/result.json")["step"], 36);
}

TEST_F(MirroredRun, LeavesItsMirrorWholeWhenItsFolderIsDeletedUnderIt) {
  Process run = start_endless({"--mirror=copy", "--save_every=50", "--max_to_keep=1"});
  ASSERT_TRUE(run.wait_until([&] {
    return exists("copy/result.json") && exists("copy/save_model") &&
           !steps_in("copy/save_model").empty();
  }));
  std::filesystem::rename(folder_ / "run", folder_ / "gone");
  EXPECT_EQ(run.wait().exit_code, 1);
  succeed({"ckpt", "verify", "copy"});
}

TEST_F(MirroredRun, ASignalWaitsForTheLastCopy) {
  Process run = start_endless({"--mirror=copy"});
  ASSERT_TRUE(run.wait_until([&] { return exists("run/metrics.jsonl"); }));
  run.send(SIGTERM);
  EXPECT_EQ(run.wait().exit_code, 143);
  EXPECT_TRUE(same_state("run", "copy"));
}

TEST_F(MirroredRun, AnUnreachableMirrorStopsAnEmptyDiskButOnlyFailsTheEndOfARunThatHasOne) {
  const Outcome refused = cairnn(train_words({"--mirror=far/copy"}));
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_THAT(refused.err, HasSubstr("cannot be reached"));
  EXPECT_FALSE(exists("run/result.json"));

  train({"--max_steps=3"});
  const Outcome unmirrored = cairnn(train_words({"--mirror=far/copy", "--mirror_timeout=0.3"}));
  EXPECT_EQ(unmirrored.exit_code, 1);
  EXPECT_THAT(unmirrored.err, HasSubstr("error: could not save the latest state"));
  EXPECT_EQ(read_json("run/result.json")["finished"], true);

  const std::string before = snapshot("run");
  EXPECT_EQ(cairnn(train_words({"--mirror=far/copy", "--overwrite"})).exit_code, 1);
  EXPECT_EQ(snapshot("run"), before);

  std::filesystem::create_directory(folder_ / "far");
  train({"--mirror=far/copy"});
  EXPECT_TRUE(same_state("run", "far/copy"));
}

TEST_F(MirroredRun, AnotherRunsMirrorIsRefusedAndLeftAsItWas) {
  train({"--mirror=copy", "--output_dir=theirs", "--max_steps=3"});
  const std::string before = snapshot("copy");
  write("other.txt", prose(3000));
  for (const char* difference : {"--hidden_size=8", "--data_file=other.txt", "--overwrite"}) {
    const Outcome outcome = cairnn(train_words({"--mirror=copy", difference}));
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("a mirror of its own"));
  }
  // Nothing of the other run is left to be resumed by mistake.
  EXPECT_THAT(train({"--hidden_size=8"}).err, Not(HasSubstr("resuming")));
  for (const Words& flags : {Words{"--hidden_size=8"}, Words{"--overwrite"}}) {
    EXPECT_THAT(refusal(train_words(overridden({"--mirror=copy"}, flags))),
                HasSubstr("belongs to another run"));
  }
  EXPECT_EQ(snapshot("copy"), before);
}

TEST_F(MirroredRun, OverwriteDiscardsTheRunInItsOwnMirrorToo) {
  train({"--mirror=copy"});
  train({"--mirror=copy", "--overwrite", "--hidden_size=8", "--max_steps=2"});
  lose_disk();
  EXPECT_THAT(train({"--mirror=copy", "--hidden_size=8"}).err, HasSubstr("fetched step 2 "));
}

TEST_F(MirroredRun, GoesOnFromACheckpointThatTheMirrorHasOnlyAmongItsBest) {
  train({"--mirror=copy", "--max_to_keep=1"});
  for (const char* name : {"run", "copy/save_model", "copy/result.json"}) {
    std::filesystem::remove_all(folder_ / name);
  }
  EXPECT_THAT(train({"--mirror=copy"}).out, HasSubstr("finished at step 18"));
}

TEST_F(MirroredRun, ASignalEndsTheWaitForItsFirstAnswer) {
  Process run(program_argv(train_words({"--mirror=:local:copy"})),
              with_slow_rclone({.folder = folder_.path()}, 20));
  ASSERT_TRUE(run.wait_until([&] { return exists("asked"); }));
  run.send(SIGTERM);
  EXPECT_EQ(run.wait().exit_code, 143);
  EXPECT_FALSE(exists("run/result.json"));
}

TEST_F(MirroredRun, ASecretInItsNameIsRefusedUnseen) {
  EXPECT_THAT(refusal(train_words({"--mirror=:s3,secret_access_key=hunter2:b", "--debug"})),
              AllOf(HasSubstr("--mirror"), Not(HasSubstr("hunter2"))));
}

using SaveOverhead = ResumeFixture;

TEST_F(SaveOverhead, SaysWhatItChoseAndChangesNoWeight) {
  train(stateful({"--output_dir=whole"}));
  EXPECT_THAT(train(stateful({"--save_overhead=100", "--max_to_keep=0"})).err,
              HasSubstr("for a --save_overhead of at most 100%"));
  EXPECT_TRUE(same_state("run", "whole"));
  EXPECT_EQ(curves("run"), curves("whole"));
  EXPECT_EQ(steps_in("run/save_model").front(), 1);
  for (const char* share : {"--save_overhead=0", "--save_overhead=101", "--save_overhead=5x"}) {
    EXPECT_THAT(refusal(train_words({share})), HasSubstr("--save_overhead"));
  }
}

}  // namespace
}  // namespace cairnn::testing
