// Plausible command lines that must not lose work, or quietly do something else.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

using Mistake = ResumeFixture;

TEST_F(Mistake, OverwriteNeverDiscardsTheModelsThatTheNewRunNeeds) {
  train();
  for (const char* source : {"--init_model=run", "--best_model=run/best_model/model-18/",
                             "--init_model=run/save_model/model-18/model.safetensors"}) {
    EXPECT_THAT(refusal(train_words({source, "--overwrite"})), HasSubstr("would discard run/"));
  }
  train({"--init_model=run", "--output_dir=other", "--overwrite", "--max_steps=0"});
}

TEST_F(Mistake, ACheckpointIsNotTakenForARunFolder) {
  train();
  for (const std::string folder : {"run/save_model", "run/best_model/model-18"}) {
    EXPECT_THAT(refusal({"train", "--init_dir", folder}), HasSubstr("not a run folder"));
    EXPECT_THAT(refusal(train_words({"--output_dir", folder})), HasSubstr("not a run folder"));
  }
}

TEST_F(Mistake, ACopyOfOneRunIsNotResumedForAnother) {
  const std::string first = "not UTF-8 \xff";
  train({"--output_dir", first, "--max_steps=1"});
  train({"--output_dir=second", "--max_steps=1", "--learning_rate=0.1"});
  train({"--init_dir", first, "--max_steps=2"});

  EXPECT_THAT(refusal(train_words({"--init_dir=second"})), HasSubstr("did not start from second"));
  std::filesystem::remove_all(folder_ / first);
  EXPECT_THAT(train({"--init_dir", first + "/"}).err, HasSubstr("at step 2"));
}

TEST_F(Mistake, AFinishedRunRefusesANewBestSoFar) {
  train({"--output_dir=other"});
  train({"--best_valid_ppl=99"});
  train({"--best_valid_ppl=99"});
  EXPECT_THAT(
      refusal(train_words({"--best_valid_ppl=2", "--best_model=other"})),
      AllOf(HasSubstr("--best_valid_ppl 99 -> 2"), HasSubstr("--best_model none -> other")));
}

TEST_F(Mistake, TheAdviceAfterAStopNamesTheFlagsThatWouldDefeatIt) {
  EXPECT_THAT(train({"--overwrite", "--max_steps=1"}).err,
              AllOf(HasSubstr("without --overwrite"), HasSubstr("higher --max_steps")));
}

TEST_F(Mistake, AStepLimitThatTheRunHasPassedIsSaid) {
  train();
  EXPECT_THAT(train({"--init_dir=run", "--max_steps=5"}).err,
              AllOf(HasSubstr("--max_steps 5 trains nothing"), HasSubstr("--max_steps 23")));
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(train({"--init_dir=run", "--max_steps=23"}).err,
                ::testing::Not(HasSubstr("trains nothing")));
  }
}

TEST_F(Mistake, AStopWhileAPipeIsReadSavesNoRunOfHalfTheCorpus) {
  const std::filesystem::path fifo = folder_ / "pipe";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  Process trainer(program_argv(train_words({"--data_file=pipe"})), {.folder = folder_.path()});
  int writer = -1;
  ASSERT_TRUE(trainer.wait_until([&] {
    writer = open(fifo.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return writer >= 0;
  }));
  const std::string half = prose(2000);
  EXPECT_EQ(::write(writer, half.data(), half.size()), std::ssize(half));
  trainer.send(SIGTERM);
  close(writer);

  EXPECT_EQ(trainer.wait().exit_code, 128 + SIGTERM);
  EXPECT_FALSE(exists("run"));
}

TEST_F(Mistake, AMissingCorpusIsNamedWithItsFlag) {
  EXPECT_THAT(refusal({"train"}), AllOf(HasSubstr("default corpus"), HasSubstr("--data_file")));
  train({"--max_steps=1"});
  std::filesystem::remove(folder_ / "corpus.txt");
  for (const char* command : {"train", "eval"}) {
    EXPECT_THAT(refusal({command, "--init_dir=run"}),
                AllOf(HasSubstr("the run's corpus, corpus.txt"), HasSubstr("--data_file")));
  }
}

TEST_F(Mistake, ANonFiniteNumberInAConfigIsNotTheDefault) {
  for (const std::string word : {"NaN", "Infinity"}) {
    write("config.json", R"({"max_grad_norm": )" + word + "}");
    EXPECT_THAT(refusal(train_words({"--config=config.json"})),
                AllOf(HasSubstr("max_grad_norm"), HasSubstr(word)));
  }
  write("config.json", R"({"best_valid_ppl": Infinity})");
  train({"--config=config.json", "--max_steps=0"});
}

TEST_F(Mistake, FlagsThatCanHaveNoEffectSaySo) {
  EXPECT_THAT(
      train({"--valid_frac=0", "--patience=1", "--lr_schedule=cosine", "--decay_rate=0.5",
             "--locked_dropout"})
          .err,
      AllOf(HasSubstr("no effect without validation"), HasSubstr("--decay_rate has no effect"),
            HasSubstr("--locked_dropout has no effect")));
}

TEST_F(Mistake, EvalRefusesFractionsThatAddUpToOverOne) {
  train({"--max_steps=0"});
  EXPECT_THAT(refusal({"eval", "--init_dir=run", "--split=valid", "--valid_frac=0.5"}),
              HasSubstr("more than 1"));
}

TEST_F(Mistake, AFolderThatCannotBeExaminedIsNamedInPlainWords) {
  std::filesystem::create_symlink("run", folder_ / "run");
  EXPECT_THAT(cairnn(train_words({})).err, HasSubstr("cannot use run: "));
}

TEST_F(Mistake, WithClosedStreamsNoMessageLandsInTheRunsFiles) {
  Words words = {"sh", "-c", R"("$@" >&- 2>&-)", "sh"};
  for (const std::string& word : program_argv(train_words({}))) words.push_back(word);
  run_process(words, {.folder = folder_.path()});

  EXPECT_EQ(read_json("run/result.json")["finished"], true);
  EXPECT_EQ(snapshot("run").find("(best so far)"), std::string::npos);
  EXPECT_EQ(snapshot("run").find("finished at step"), std::string::npos);
}

TEST_F(Mistake, AHugePerplexityIsPrintedWithAnExponent) {
  const Outcome outcome = train({"--learning_rate=10"});
  EXPECT_THAT(outcome.err, ContainsRegex("perplexity [0-9]\\.[0-9]{4}e\\+"));
  EXPECT_THAT(outcome.out, ContainsRegex("perplexity [0-9]\\.[0-9]{4}e\\+"));
}

TEST_F(Mistake, TheLogFileSaysWhereARunResumed) {
  train({"--log_to_file", "--max_steps=2"});
  train({"--log_to_file"});
  EXPECT_THAT(read("run/experiment_log.txt"), HasSubstr("resuming from"));
}

TEST_F(Mistake, ATensorFlowRunWithoutItsVocabularyGoesOnWithVocabFile) {
  const std::filesystem::path runs = fixture("foreign/tensorflow_runs");
  std::filesystem::copy(runs / "lstm", folder_ / "run", std::filesystem::copy_options::recursive);
  std::filesystem::rename(folder_ / "run/vocab.json", folder_ / "letters.json");
  succeed({"train", "--init_dir=run", "--vocab_file=letters.json", "--data_file",
           runs / "corpus.txt", "--max_steps=13", "--device=cpu", "--threads=1"});
  EXPECT_EQ(read_json("run/result.json")["latest_model"], "save_model/model-13");
}

}  // namespace
}  // namespace cairnn::testing
