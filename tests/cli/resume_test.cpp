#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cairnn/ckpt/reader.h"
#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Resume : public ResumeFixture {
 protected:
  Outcome go_on(const Words& flags) const {
    Words words = {"train", "--init_dir=run", "--device=cpu", "--threads=1"};
    words.insert(words.end(), flags.begin(), flags.end());
    return succeed(words);
  }
  std::int64_t step_of(const std::string& run) const {
    return read_json(run + "/result.json").at("step");
  }
};

TEST_F(Resume, StopsAndSavesChangeNeitherTheBitsNorTheCurves) {
  EXPECT_THAT(train(stateful({"--output_dir=unbroken"})).err, HasSubstr("learning rate now"));
  for (const char* stop : {"--max_steps=0", "--max_steps=4", "--max_steps=9", "--max_steps=13"}) {
    EXPECT_THAT(train(stateful({stop, "--save_every=5"})).out, HasSubstr("stopped"));
  }
  train(stateful());

  EXPECT_TRUE(same_state("run", "unbroken"));
  EXPECT_EQ(curves("run"), curves("unbroken"));
  EXPECT_EQ(read_json("run/result.json")["test_ppl"],
            read_json("unbroken/result.json")["test_ppl"]);
}

TEST_F(Resume, LockedDropoutChangesBothKindsOfMaskAndOutlastsAStop) {
  for (const char* dropout : {"--dropout=0.3", "--input_dropout=0.3"}) {
    const auto start_with = [&](const Words& flags) {
      train(overridden({"--embedding_size=4", "--overwrite", dropout}, flags));
    };
    start_with({"--output_dir=unlocked"});
    start_with({"--output_dir=unbroken", "--locked_dropout"});
    start_with({"--max_steps=5", "--locked_dropout"});
    go_on({});
    EXPECT_TRUE(same_state("run", "unbroken")) << dropout;
    EXPECT_NE(curves("run"), curves("unlocked")) << dropout;
  }
}

TEST_F(Resume, EarlyStoppingCountsAcrossAStop) {
  // At this rate nothing changes, so only the first validation is a best.
  const Words flags = {"--learning_rate=0", "--patience=3", "--n_save=2", "--num_epochs=9"};
  Words stopped = flags;
  stopped.push_back("--max_steps=20");
  train(stopped);
  train(flags);

  EXPECT_EQ(step_of("run"), 36);
  EXPECT_THAT(train(flags).err, HasSubstr("already finished"));
  go_on({"--num_epochs=1"});
  EXPECT_EQ(step_of("run"), 54);
}

TEST_F(Resume, AFinishedRunSaysSoAndIsLeftAsItIs) {
  train();
  const std::string before = snapshot("run");
  EXPECT_THAT(train().err, HasSubstr("already finished"));
  EXPECT_THAT(refusal(train_words({"--learning_rate=0.1"})),
              AllOf(HasSubstr("--learning_rate 0.002 -> 0.1"), HasSubstr("--init_dir")));
  EXPECT_TRUE(snapshot("run") == before);

  train({"--num_epochs=2"});
  EXPECT_EQ(step_of("run"), 36);
}

TEST_F(Resume, AFinishedRunNeedsNoWritePermissionButAStoppedOneSaysThatItDoes) {
  train();
  train({"--output_dir=stopped", "--max_steps=3"});
  const auto permit = [&](const char* mode) {
    ASSERT_EQ(run_process({"chmod", "-R", mode, folder_ / "run", folder_ / "stopped"}).exit_code,
              0);
  };
  // Root writes anywhere, unless it gives that up.
  const Words as_a_user = geteuid() == 0
                              ? Words{"setpriv", "--inh-caps=-all", "--bounding-set=-dac_override"}
                              : Words{};
  permit("a-w");
  const Outcome finished = start({}, as_a_user).wait();
  const Outcome stopped = start({"--output_dir=stopped"}, as_a_user).wait();
  permit("u+w");

  EXPECT_EQ(finished.exit_code, 0) << finished;
  EXPECT_THAT(finished.out, HasSubstr("finished at step 18"));
  EXPECT_EQ(stopped.exit_code, 1) << stopped;
  EXPECT_THAT(stopped.err, AllOf(HasSubstr("Permission denied"), HasSubstr("--output_dir")));
}

TEST_F(Resume, ADecayedRateIsSaidAtTheStartAndCanBeDropped) {
  const auto last_rate = [&] {
    double rate = 0;
    for (const std::string& line : curves("run")) {
      rate = nlohmann::json::parse(line).value("learning_rate", rate);
    }
    return rate;
  };
  // No validation beats this score, so each of the two multiplies the rate by 0.1.
  train({"--lr_schedule=plateau", "--decay_rate=0.1", "--best_valid_ppl=1", "--n_save=2"});
  EXPECT_THAT(go_on({"--learning_rate=0.01", "--progress_freq=1", "--max_steps=19"}).err,
              AllOf(HasSubstr("the learning rate is now 0.0001"), HasSubstr("--reset_decay")));
  EXPECT_FLOAT_EQ(last_rate(), 1e-4);

  train({"--num_epochs=2", "--reset_decay", "--progress_freq=1", "--max_steps=20"},
        {.environment = {"SLURM_RESTART_COUNT=1"}});
  EXPECT_FLOAT_EQ(last_rate(), 1e-4);
  EXPECT_THAT(go_on({"--reset_decay", "--progress_freq=1", "--max_steps=21"}).err,
              HasSubstr("the same command without --reset_decay"));
  EXPECT_FLOAT_EQ(last_rate(), 0.01);
}

TEST_F(Resume, ADroppedDecayIsSavedThoughNoStepIsTaken) {
  train({"--lr_schedule=plateau", "--best_valid_ppl=1", "--n_save=2", "--max_steps=10"});
  EXPECT_THAT(train({"--max_steps=10", "--reset_decay"}).err, HasSubstr("decay is dropped"));
  EXPECT_THAT(train({"--max_steps=11"}).err, Not(HasSubstr("from plateau decay")));
}

TEST_F(Resume, ARunWhoseOnlyCheckpointWasBeingReplacedIsStillARun) {
  for (const char* flag : {"--overwrite", "--log_to_file"}) {
    std::filesystem::remove_all(folder_ / "run");
    train({"--max_steps=3"});
    std::filesystem::rename(folder_ / "run/save_model/model-3",
                            folder_ / "run/save_model/.model-3.replaced");
    train({flag, "--max_steps=4"});
    EXPECT_EQ(steps_in("run/save_model").size(), flag == std::string("--overwrite") ? 1 : 2);
  }
}

TEST_F(Resume, AnotherShapeSplitSeedOrCorpusIsRefusedByName) {
  train({"--max_steps=3"});
  for (const std::string flag :
       {"--hidden_size=8", "--model=gru", "--seed=1", "--train_frac=0.5"}) {
    EXPECT_THAT(refusal(train_words({flag})),
                AllOf(HasSubstr(flag.substr(0, flag.find('='))), HasSubstr("--init_model")));
  }
  write("other.txt", prose(4001));
  EXPECT_THAT(refusal(train_words({"--data_file=other.txt"})),
              AllOf(HasSubstr("other.txt is not the corpus"), HasSubstr("--init_model")));
}

TEST_F(Resume, OtherSettingsMayChangeAndThoseNotGivenAreTheRunsOwn) {
  train({"--max_steps=3", "--dropout=0.1"});
  const Outcome outcome = go_on({"--learning_rate=0.01", "--ema_decay=0.9"});

  EXPECT_THAT(outcome.err, AllOf(HasSubstr("--learning_rate 0.002 -> 0.01"), HasSubstr("average")));
  const nlohmann::json result = read_json("run/result.json");
  EXPECT_EQ(result["params"]["dropout"], 0.1);
  EXPECT_EQ(result["step"], 18);
  EXPECT_EQ(result["finished"], true);
}

TEST_F(Resume, AGrownBatchIsRebuiltUnlessTheRestoreIsStrict) {
  train({"--max_steps=8"});
  EXPECT_THAT(refusal(train_words({"--batch_size=40", "--restore=strict"})), HasSubstr("strict"));
  EXPECT_THAT(train({"--batch_size=40"}).err,
              AllOf(HasSubstr("the new streams 20 to 39 start from zero state"),
                    Not(HasSubstr("replica"))));
  EXPECT_EQ(step_of("run"), 8 + 5);
}

TEST_F(Resume, ARequeuedExtensionKeepsTheEndThatItFirstSet) {
  train();
  go_on({"--num_epochs=3", "--max_steps=40"});
  go_on({"--num_epochs=3", "--max_steps=60"});
  go_on({"--num_epochs=3"});
  EXPECT_EQ(step_of("run"), 4 * 18);
  go_on({"--num_epochs=3"});
  EXPECT_EQ(step_of("run"), 7 * 18);
  go_on({"--max_steps=130"});
  EXPECT_EQ(read_json("run/result.json")["params"]["num_epochs"], 57);
}

TEST_F(Resume, InitDirWithAnotherOutputDirLeavesTheOriginalUntouched) {
  train(stateful({"--output_dir=unbroken", "--num_epochs=4"}));
  train(stateful());
  const std::string before = snapshot("run");
  go_on({"--output_dir=copy", "--num_epochs=1", "--max_steps=30"});
  go_on({"--output_dir=copy", "--num_epochs=1"});

  EXPECT_TRUE(snapshot("run") == before);
  EXPECT_TRUE(same_state("copy", "unbroken"));
  EXPECT_EQ(read_json("copy/result.json")["test_ppl"],
            read_json("unbroken/result.json")["test_ppl"]);
  EXPECT_THAT(refusal({"train", "--init_dir=run", "--output_dir=unbroken"}),
              HasSubstr("already holds a run"));
}

TEST_F(Resume, AMovedOrCopiedRunGoesOnAndPrunesOnlyItself) {
  train({"--max_steps=5", "--save_every=1", "--max_to_keep=2"});
  const std::string before = snapshot("run");
  std::filesystem::copy(folder_ / "run", folder_ / "copy",
                        std::filesystem::copy_options::recursive);
  std::filesystem::rename(folder_ / "copy", folder_ / "a b:\"é\"");

  EXPECT_THAT(train({"--output_dir=a b:\"é\""}).err, HasSubstr("at step 5"));
  EXPECT_THAT(steps_in("a b:\"é\"/save_model"), ElementsAre(17, 18));
  EXPECT_TRUE(snapshot("run") == before);
}

TEST_F(Resume, CopiesUnderOtherNamesAreNoPartOfTheResult) {
  train({"--output_dir=longer"});
  train({"--max_steps=5"});
  for (const char* copy : {"best_model/model-018", "best_model/model-18-kept", "best_model/model-",
                           "save_model/model-018"}) {
    std::filesystem::create_directories(folder_ / "run" / copy);
    std::filesystem::copy(folder_ / "longer/best_model/model-18", folder_ / "run" / copy);
  }
  train({"--max_steps=6"});

  EXPECT_EQ(read_json("run/result.json").at("latest_model"), "save_model/model-6");
  EXPECT_EQ(read_json("run/result.json").at("best_model"), nullptr);
}

TEST_F(Resume, TheBestAndEveryNthEpochOutliveRotation) {
  train({"--learning_rate=0", "--num_epochs=5", "--n_save=9", "--save_every=3", "--max_to_keep=1",
         "--keep_every=2", "--max_steps=45"});
  go_on({});
  EXPECT_THAT(steps_in("run/save_model"), ElementsAre(36, 72, 90));
  EXPECT_THAT(steps_in("run/best_model"), ElementsAre(2));
}

TEST_F(Resume, OverwriteDiscardsOnlyTheRunAndNotInARequeuedJob) {
  write("run/notes.txt", "mine");
  write("run/result.json", "my result");
  write("run/metrics.jsonl", "my metrics");
  write("run/save_model/mine.bin", "mine");
  train({"--max_steps=7", "--overwrite"});
  EXPECT_THAT(
      train({"--overwrite", "--max_steps=9"}, {.environment = {"SLURM_RESTART_COUNT=1"}}).err,
      HasSubstr("at step 7"));
  EXPECT_THAT(train({"--overwrite", "--hidden_size=8", "--max_steps=2"}).err,
              Not(HasSubstr("resuming")));

  EXPECT_THAT(steps_in("run"), ElementsAre(2));
  EXPECT_EQ(read("run/notes.txt") + read("run/save_model/mine.bin"), "minemine");
  EXPECT_EQ(read("run/result.json.orig"), "my result");
  EXPECT_EQ(read("run/metrics.jsonl.orig"), "my metrics");
}

TEST_F(Resume, ARunThatIsAbsentOrHasLostItsCheckpointsIsNoFreshStart) {
  EXPECT_THAT(refusal({"train", "--init_dir=nowhere"}), HasSubstr("nowhere"));
  train({"--max_steps=3"});
  std::filesystem::remove_all(folder_ / "run/save_model");
  EXPECT_THAT(refusal(train_words({})), HasSubstr("lost its checkpoints"));
}

TEST_F(Resume, AnUnbeatenBestModelStaysTheBestAndIsTheOneTested) {
  train({"--output_dir=good", "--num_epochs=10", "--learning_rate=0.02"});
  const nlohmann::json good = read_json("good/result.json");
  const std::string best = "good/" + good["best_model"].get<std::string>();
  train({"--best_model=" + best, "--best_valid_ppl=1.01", "--hidden_size=4", "--max_steps=2"});
  train({"--output_dir=scored", "--best_model=" + best});
  std::filesystem::remove_all(folder_ / "good");
  go_on({});

  EXPECT_EQ(read_json("run/result.json")["best_valid_ppl"], 1.01);
  EXPECT_EQ(read_json("run/result.json")["test_ppl"], good["test_ppl"]);
  EXPECT_EQ(read_json("scored/result.json")["best_valid_ppl"], good["best_valid_ppl"]);
}

TEST_F(Resume, InitModelGoesOnFromTheWeightsOptimizerAndStep) {
  train({"--output_dir=first"});
  train({"--output_dir=unbroken", "--num_epochs=2"});
  train({"--init_model=first", "--max_steps=25"});
  train({"--init_model=first"});
  EXPECT_EQ(step_of("run"), 36);
  EXPECT_TRUE(weights("run") == weights("unbroken"));

  train({"--init_model=first", "--weights_only", "--output_dir=bare", "--max_steps=0"});
  EXPECT_EQ(step_of("bare"), 0);
  EXPECT_TRUE(weights("bare") == weights("first"));
  EXPECT_THAT(refusal(train_words({"--init_model=first", "--output_dir=new", "--hidden_size=8"})),
              HasSubstr("--hidden_size 16 -> 8"));
  EXPECT_THAT(refusal(train_words({"--init_model=unbroken"})), HasSubstr("already holds a run"));
  EXPECT_THAT(
      train({"--init_model=first", "--output_dir=deep", "--num_layers=2", "--restore=partial"}).err,
      HasSubstr("rnn/weight_hh_l1"));
}

TEST_F(Resume, FineTuningGrowsTheVocabularyAndKeepsKnownCharacters) {
  train({"--output_dir=first"});
  write("new.txt", "!é" + prose(500));
  train({"--init_model=first", "--data_file=new.txt", "--max_steps=18"});

  const nlohmann::json known = read_json("first/vocab.json");
  nlohmann::json expected = known;
  expected["!"] = known.size();
  expected["é"] = known.size() + 1;
  EXPECT_EQ(read_json("run/vocab.json"), expected);
  for (const char* key : {"rnn/weight_ih_l0", "output/weight"}) {
    const ckpt::HostTensor before = ckpt::load_variable(folder_ / "first", key);
    const ckpt::HostTensor after = ckpt::load_variable(folder_ / "run", key);
    const std::vector<double> old_values = before.to_doubles();
    const std::vector<double> new_values = after.to_doubles();
    ASSERT_GT(new_values.size(), old_values.size());
    for (std::size_t i = 0; i < old_values.size(); ++i) {
      ASSERT_EQ(new_values[i / before.shape[1] * after.shape[1] + i % before.shape[1]],
                old_values[i]);
    }
  }
}

}  // namespace
}  // namespace cairnn::testing
