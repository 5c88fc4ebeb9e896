// What a plain run of train achieves, and what it leaves behind.

#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/run_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

using Train = RunFixture;

TEST_F(Train, LeavesTheDocumentedRunFolder) {
  EXPECT_THAT(train({"--num_epochs=2"}).out, ::testing::StartsWith("finished at step 36;"));
  // An epoch is 3,600 characters in batches of 200.
  const nlohmann::json result = read_json("run/result.json");
  EXPECT_EQ(result.at("latest_model"), "save_model/model-36");
  EXPECT_EQ(result.at("best_model"), "best_model/model-36");
  EXPECT_EQ(result.at("vocab_file"), "vocab.json");
  EXPECT_EQ(result.at("encoding"), "utf-8");
  EXPECT_EQ(result.at("params").at("hidden_size"), 16);
  EXPECT_EQ(result.at("params").at("vocab_size"), read_json("run/vocab.json").size());
  for (const char* name :
       {"tensorboard_log/train", "tensorboard_log/valid", "save_model/checkpoint",
        "best_model/topk_checkpoint", "best_model/metric.log"}) {
    EXPECT_FALSE(std::filesystem::is_empty(folder_ / "run" / name)) << name;
  }

  std::vector<int> validated;
  double perplexity = 0;
  std::istringstream lines(read("run/metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json record = nlohmann::json::parse(line);
    if (record.at("split") != "valid") continue;
    validated.push_back(record.at("step"));
    perplexity = record.at("perplexity");
  }
  EXPECT_THAT(validated, ElementsAre(18, 36));
  EXPECT_EQ(result.at("best_valid_ppl"), perplexity);
}

TEST_F(Train, TheSameSeedGivesTheSameBits) {
  for (const char* run : {"a", "b"}) train({"--output_dir", run, "--dropout=0.2", "--threads=2"});
  train({"--output_dir=c", "--dropout=0.2", "--threads=2", "--seed=1"});
  EXPECT_TRUE(weights("a") == weights("b"));
  EXPECT_FALSE(weights("a") == weights("c"));
}

TEST_F(Train, ItsParamJsonRepeatsTheRunAsAConfig) {
  train({"--model=gru", "--embedding_size=4", "--dropout=0.1", "--seed=7"});
  succeed({"train", "--config=run/save_model/model-18/param.json", "--output-dir", "again",
           "--device=cpu", "--threads=1"});
  EXPECT_TRUE(weights("again") == weights("run"));
}

TEST_F(Train, APipeGetsPlainLinesAndASampleAtEachValidation) {
  EXPECT_THAT(train({"--verbose=1", "--progress_freq=5"}).err,
              AllOf(HasSubstr("chars/s"), HasSubstr("sample: \""), Not(HasSubstr("\r")),
                    Not(HasSubstr("\x1b"))));
}

TEST_F(Train, LogsToAFileWhenAsked) {
  EXPECT_THAT(train({"--log_to_file"}).err, Not(HasSubstr("sample: \"")));
  EXPECT_THAT(read("run/experiment_log.txt"), HasSubstr("sample: \""));
}

TEST_F(Train, WithJsonStdoutIsTheResultAlone) {
  const Outcome outcome = train({"--json", "--debug"});
  EXPECT_EQ(nlohmann::json::parse(outcome.out).at("test_ppl"),
            read_json("run/result.json").at("test_ppl"));
  EXPECT_THAT(outcome.err, HasSubstr("vocabulary"));
}

class Shakespeare : public RunFixture {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer makes the default model slow and large";
#endif
    const auto corpus = external_data("tiny_shakespeare.txt");
    if (!corpus) GTEST_SKIP() << "tiny_shakespeare.txt is absent";
    std::filesystem::create_directory(folder_ / "data");
    std::filesystem::create_symlink(*corpus, folder_ / "data/tiny_shakespeare.txt");
  }
};

TEST_F(Shakespeare, OneEpochMatchesTensorflowCharRnnInLittleMemory) {
  const Outcome run = succeed({"train", "--num_epochs", "1", "--device", "cpu"});
  const nlohmann::json result = read_json("output/result.json");
  EXPECT_LE(result.at("best_valid_ppl").get<double>(), 5.3);
  EXPECT_LT(run.peak_bytes, 100'000'000);

  const nlohmann::json score = nlohmann::json::parse(
      succeed({"eval", "--init_dir=output", "--data_file=data/tiny_shakespeare.txt", "--split=test",
               "--device=cpu", "--json"})
          .out);
  EXPECT_EQ(score.at("predictions"), 55770);
  EXPECT_EQ(score.at("ppl"), result.at("test_ppl"));
}

TEST_F(Shakespeare, TheTestRunLearns) {
  succeed({"train", "--test", "--num_epochs", "10", "--device", "cpu"});
  EXPECT_LT(read_json("output/result.json").at("test_ppl").get<double>(), 30);
}

}  // namespace
}  // namespace cairnn::testing
