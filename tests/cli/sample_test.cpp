#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/run_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using ::testing::StartsWith;

class Sample : public RunFixture {
 protected:
  Sample() { train({"--learning_rate=0.02"}); }

  std::string sample(Words flags) const {
    flags.insert(flags.begin(), {"sample", "--init_dir=run"});
    return succeed(flags).out;
  }
};

TEST_F(Sample, PrintsTheStartTextThenLengthCharactersThenANewline) {
  EXPECT_THAT(sample({}),
              AllOf(StartsWith("The meaning of life is "), SizeIs(124), EndsWith("\n")));
  EXPECT_THAT(sample({"--start_text", "a c", "--length", "7"}),
              AllOf(StartsWith("a c"), SizeIs(11)));
  EXPECT_THAT(sample({"--start_text=", "--length=5"}), SizeIs(6));
}

TEST_F(Sample, DebugGivesEachFactALine) {
  EXPECT_THAT(succeed({"sample", "--init_dir=run", "--seed=3", "--debug"}).err,
              AllOf(HasSubstr("\nseed: 3\nsettings: {"), HasSubstr("}\nvocabulary: {")));
}

TEST_F(Sample, ASeedRepeatsAndNoSeedDoesNot) {
  EXPECT_EQ(sample({"--seed=3"}), sample({"--seed=3"}));
  EXPECT_NE(sample({"--seed=3"}), sample({"--seed=4"}));
  EXPECT_NE(sample({"--seed", "-1"}), sample({"--seed", "-1"}));
  const nlohmann::json drawn = nlohmann::json::parse(sample({"--json"}));
  EXPECT_EQ(sample({"--seed", drawn.at("seed").dump()}),
            drawn.at("text").get<std::string>() + "\n");
}

TEST_F(Sample, EveryWayToAskForTheLikeliestAgrees) {
  const std::string greedy = sample({"--max_prob"});
  for (const char* flag : {"--temperature=0", "--temperature=1e-30", "--top_k=1", "--top_p=1e-9"}) {
    EXPECT_EQ(sample({flag}), greedy) << flag;
  }
}

TEST_F(Sample, AnUnknownCharacterIsNamedUnlessSkipped) {
  EXPECT_THAT(refusal({"sample", "--init_dir=run", "--start_text=café"}), HasSubstr("'é'"));
  EXPECT_EQ(sample({"--start_text=café", "--unknown=skip", "--length=0"}), "caf\n");
}

TEST_F(Sample, EvaluateScoresTheExampleAsEvalScoresAFile) {
  write("example.txt", "a cairn is life");
  const auto ppl = [](const std::string& json) { return nlohmann::json::parse(json).at("ppl"); };
  EXPECT_EQ(ppl(sample({"--evaluate", "--example_text=a cairn is life", "--json"})),
            ppl(succeed({"eval", "--init_dir=run", "--data_file=example.txt", "--json"}).out));
  EXPECT_THAT(sample({"--evaluate"}),
              StartsWith("Example text is: The meaning of life is 42.\nPerplexity is: "));
}

TEST_F(Sample, AClosedPipeEndsItQuietly) {
  const Outcome outcome =
      cairnn({"sample", "--init_dir=run", "--length=1e15"}, {.stdout_closed = true});
  EXPECT_EQ(outcome.exit_code, 128 + SIGPIPE);
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Sample, BadInputIsRefusedByName) {
  for (const std::string flag : {"--temperature=-1", "--top_p=0", "--top_p=2", "--length=-1"}) {
    EXPECT_THAT(refusal({"sample", "--init_dir=run", flag}),
                HasSubstr(flag.substr(0, flag.find('='))));
  }
  EXPECT_THAT(refusal({"sample"}), HasSubstr("--init_dir"));
  EXPECT_THAT(refusal({"sample", "--init_dir=absent"}), HasSubstr("absent"));
  EXPECT_THAT(refusal({"sample", "--init_dir=run", "--model_path=absent"}), HasSubstr("absent"));
  EXPECT_THAT(refusal({"sample", "--init_dir=run", "--evaluate", "--example_text=a"}),
              HasSubstr("--example_text"));
}

}  // namespace
}  // namespace cairnn::testing
