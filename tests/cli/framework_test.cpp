#include <nlohmann/json.hpp>

#include "cairnn/ckpt/reader.h"
#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

class Framework : public ResumeFixture {
 protected:
  Outcome residual(const std::string& run, const std::string& epochs) const {
    Outcome outcome = run_process(program_argv({"corpus.txt", run, epochs, "cpu"}, "residual"),
                                  {.folder = folder_.path()});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome;
  }
};

TEST_F(Framework, TheExampleLearnsAndResumes) {
  residual("unbroken", "4");
  residual("run", "1");
  EXPECT_THAT(residual("run", "4").err, ::testing::HasSubstr("resuming"));

  EXPECT_TRUE(same_state("run", "unbroken"));
  // Guessing by frequency alone scores about 13 on this text.
  EXPECT_LT(ckpt::Reader::open(folder_ / "run").metric().value(), 2.5);
}

TEST_F(Framework, ASourceOfOnesOwnTrainsAndPredicts) {
  const Outcome outcome =
      run_process(program_argv({"run", "cpu"}, "streams"), {.folder = folder_.path()});
  EXPECT_EQ(outcome.out, "speed 0.3: slow\nspeed 0.9: fast\n") << outcome;
}

TEST_F(Framework, TheTutorialShowsTheExamplesCode) {
  const std::filesystem::path root = fixture("").parent_path().parent_path().parent_path();
  const std::string page = read_file(root / "docs/tutorial.md");
  const std::string code =
      read_file(root / "examples/classify.cpp") + read_file(root / "examples/character_model.cpp");
  int blocks = 0;
  for (std::size_t at = 0; (at = page.find("```cpp\n", at)) != std::string::npos; ++blocks) {
    at += 7;
    EXPECT_THAT(code, ::testing::HasSubstr(page.substr(at, page.find("```", at) - at)));
  }
  EXPECT_GE(blocks, 4);
}

TEST_F(Framework, BenchTrainComparesThreeWaysOfSavingAndLeavesNothing) {
  const std::string before = snapshot(".");
  const auto json = nlohmann::json::parse(
      succeed({"bench", "train", "--hidden_size=8", "--batch_size=3", "--seconds=0", "--rounds=1",
               "--save_every=2", "--device=cpu", "--json"})
          .out);

  for (const nlohmann::json& way : {json, json.at("blocking"), json.at("background")}) {
    EXPECT_NEAR(way.at("chars_per_second").get<double>() * way.at("step_ms").get<double>(), 30'000,
                1e-3);
  }
  EXPECT_EQ(snapshot("."), before);
}

// The fixture was written by the first release, with the command in its README. It never changes.
TEST_F(Framework, AVersion1RunOpensAndResumes) {
  std::filesystem::copy(fixture("run_v1"), folder_ / "old",
                        std::filesystem::copy_options::recursive);
  write("corpus.txt", read("old/corpus.txt"));
  succeed({"ckpt", "verify", "old/run"});
  const nlohmann::json expected = read_json("old/expected.json");
  const auto scored = nlohmann::json::parse(
      succeed({"eval", "--init_dir=old/run", "--data_file=corpus.txt", "--split=all", "--json"})
          .out);
  EXPECT_NEAR(scored.at("ppl"), expected.at("ppl_as_saved"), 1e-4);

  succeed({"train", "--init_dir=old/run", "--restore=strict", "--device=cpu"});
  const nlohmann::json result = read_json("old/run/result.json");
  EXPECT_EQ(result.at("step"), expected.at("final_step"));
  EXPECT_NEAR(result.at("test_ppl"), expected.at("final_test_ppl"), 1e-3);
}

}  // namespace
}  // namespace cairnn::testing
