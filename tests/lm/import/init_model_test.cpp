// Starting from, and loading, a run of our own.

#include "cairnn/ckpt/reader.h"
#include "migration.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// A run whose best checkpoint is of step 11, and whose latest is of step 15.
class EarlierRun : public ::testing::Test {
 protected:
  void SetUp() override {
    run_well(train(run_) + Words{"--hidden_size", "4", "--num_layers", "2", "--max_steps", "15"});
  }

  static Words train(const std::filesystem::path& folder) {
    return Words{"train", "--output_dir", folder, "--batch_size", "3"} + fixture_corpus() +
           on_one_core();
  }

  std::string start_from(const std::filesystem::path& model, const Words& flags) const {
    return run_well(train(dir_ / "new") + Words{"--init_model", model} + flags).err;
  }

  std::int64_t new_step() const { return ckpt::Reader::open(dir_ / "new").step().value(); }

  TempDir dir_;
  const std::filesystem::path run_ = dir_ / "run";
};

TEST_F(EarlierRun, AStepLimitThatLeavesNothingIsSaidAndBothWaysOutWork) {
  const auto warning = AllOf(HasSubstr("--max_steps 5 trains nothing"), HasSubstr("step 15"),
                             HasSubstr("--max_steps 20"), HasSubstr("--weights_only --overwrite"));
  EXPECT_THAT(start_from(run_, {"--max_steps", "5"}), warning);
  EXPECT_THAT(start_from(run_, {"--max_steps", "5"}), warning) << "when the command is repeated";
  EXPECT_THAT(start_from(run_, {"--max_steps", "20"}), Not(HasSubstr("trains nothing")));
  EXPECT_EQ(new_step(), 20);
  EXPECT_THAT(start_from(run_, {"--max_steps", "5", "--weights_only", "--overwrite"}),
              Not(HasSubstr("inherits")));
  EXPECT_EQ(new_step(), 5);
}

TEST_F(EarlierRun, WeightsOnlyIsSaidToComeTooLateForARunThatHasBegun) {
  start_from(run_, {"--max_steps", "16"});
  EXPECT_THAT(start_from(run_, {"--max_steps", "17", "--weights_only"}),
              AllOf(HasSubstr("--weights_only has no effect"), HasSubstr("--overwrite")));
  start_from(run_, {"--max_steps", "1", "--weights_only", "--overwrite"});
  EXPECT_THAT(start_from(run_, {"--max_steps", "2", "--weights_only"}), Not(HasSubstr("warning")));
}

TEST_F(EarlierRun, TakingItsLatestIsSaidWithThePathOfItsBest) {
  const std::filesystem::path best = run_ / "best_model/model-11";
  EXPECT_THAT(start_from(run_, {"--max_steps", "16"}),
              AllOf(HasSubstr("latest checkpoint"), HasSubstr("--init_model " + best.string()),
                    HasSubstr("--max_steps 16 leaves 1 to train")));
  EXPECT_THAT(start_from(best, {"--max_steps", "12", "--overwrite"}),
              AllOf(HasSubstr("inherits step 11"), Not(HasSubstr("latest checkpoint"))));
}

TEST_F(EarlierRun, FewerLayersNameWhatTheyLeaveOut) {
  EXPECT_THAT(start_from(run_, {"--max_steps", "16", "--num_layers", "1", "--restore", "partial"}),
              AllOf(HasSubstr("--num_layers 1 leaves out"), HasSubstr("rnn/weight_hh_l1")));
}

TEST_F(EarlierRun, NonFiniteWeightsInItAreNamedAndTheWayOutWorks) {
  // A run that is killed as it diverges has not yet set this checkpoint aside.
  error_of(train(run_) + Words{"--learning_rate", "1e38", "--weight_decay", "1000", "--save_every",
                               "1", "--max_steps", "18"},
           1);
  const std::filesystem::path diverged = run_ / "save_model/model-16";
  for (const auto& entry : std::filesystem::directory_iterator(run_ / "save_model")) {
    if (entry.path().stem() == "model-16") std::filesystem::rename(entry.path(), diverged);
  }
  const Words resume =
      train(run_) + Words{"--learning_rate", "0.01", "--weight_decay", "0", "--max_steps", "17"};
  for (const Words& command :
       {resume, train(dir_ / "new") + Words{"--init_model", run_},
        Words{"export", "--model_path", diverged, "--output", dir_ / "out"},
        Words{"eval", "--init_dir", run_, "--watch", "--timeout", "0"} + on_one_core()}) {
    EXPECT_THAT(error_of(command, 1),
                AllOf(HasSubstr("model-16 has non-finite weights"), HasSubstr("output/weight")));
  }
  std::filesystem::rename(diverged, dir_ / "moved");
  EXPECT_THAT(run_well(resume).err, HasSubstr("model-15 at step 15"));
}

}  // namespace
}  // namespace cairnn::testing
