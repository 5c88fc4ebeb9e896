#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/run_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Eval : public RunFixture {
 protected:
  static Words eval_words(Words flags) {
    flags.insert(flags.begin(), {"eval", "--init_dir=run", "--data_file=corpus.txt", "--json",
                                 "--device=cpu", "--threads=1"});
    return flags;
  }

  nlohmann::json eval(const Words& flags, const ProcessOptions& options = {}) const {
    return nlohmann::json::parse(succeed(eval_words(flags), options).out);
  }
};

TEST_F(Eval, CountsEachPredictionOfTheRunsSplitsOnce) {
  train({"--train_frac=0.5", "--valid_frac=0.2"});
  EXPECT_EQ(eval({}).at("predictions"), 3999);
  EXPECT_EQ(eval({"--split=train"}).at("predictions"), 1999);
  EXPECT_EQ(eval({"--split=valid"}).at("predictions"), 799);
  const nlohmann::json test = eval({"--split=test"});
  EXPECT_EQ(test.at("predictions"), 1199);
  EXPECT_EQ(test.at("ppl"), read_json("run/result.json").at("test_ppl"));
  const double loss = test.at("loss");
  EXPECT_NEAR(std::exp(loss), test.at("ppl").get<double>(), 1e-9);
  EXPECT_NEAR(std::exp2(test.at("bpc").get<double>()), std::exp(loss), 1e-9);
  EXPECT_EQ(eval({"--data_file=-"}, {.input = read("corpus.txt").substr(2800)}), test);
}

TEST_F(Eval, TheSplitsOfATestRunAreOfItsFirstCharacters) {
  train({"--test"});
  EXPECT_EQ(eval({"--split=test"}).at("ppl"), read_json("run/result.json").at("test_ppl"));
  EXPECT_EQ(eval({}).at("predictions"), 3999);
}

TEST_F(Eval, ModelPathOutranksTheBest) {
  train({"--num_epochs=2"});
  const nlohmann::json early = eval({"--model_path=run/save_model/model-18"});
  EXPECT_EQ(early.at("model"), "run/save_model/model-18");
  EXPECT_GT(early.at("ppl"), eval({}).at("ppl"));
}

TEST_F(Eval, TextThatCannotBeScoredIsRefusedByItsCause) {
  train({"--train_frac=0.95"});
  EXPECT_THAT(refusal(eval_words({"--split=test"})), HasSubstr("--split test"));
  EXPECT_THAT(refusal(eval_words({"--encoding=bytes"})), HasSubstr("--encoding bytes"));
  write("corpus.txt", "a\ncafé");
  EXPECT_THAT(refusal(eval_words({})), AllOf(HasSubstr("line 2"), HasSubstr("'é'")));
  EXPECT_EQ(eval({"--unknown=skip"}).at("predictions"), 4);
}

TEST_F(Eval, WatchScoresEachCheckpointOfARunThatHasYetToStart) {
  Process watcher(program_argv(eval_words({"--watch"})), {.folder = folder_.path()});
  for (const std::string step : {"5", "9"}) {
    train({"--max_steps", step});
    ASSERT_TRUE(watcher.wait_until([&] {
      return watcher.out().find("model-" + step) != std::string::npos;
    })) << watcher.wait();
  }
  watcher.send(SIGINT);
  const Outcome outcome = watcher.wait();
  EXPECT_EQ(outcome.exit_code, 128 + SIGINT);
  const nlohmann::json scores = nlohmann::json::parse(outcome.out);
  ASSERT_EQ(scores.size(), 2);
  EXPECT_EQ(scores[0], eval({"--model_path=run/save_model/model-5"}));
  EXPECT_EQ(eval({"--watch", "--timeout=0"}), nlohmann::json::array({scores[1]}));
}

}  // namespace
}  // namespace cairnn::testing
