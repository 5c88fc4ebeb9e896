// Runs with subwords, and with tied weights.

#include <cmath>
#include <nlohmann/json.hpp>

#include "cairnn/ckpt/reader.h"
#include "cairnn/text/unicode.h"
#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class SubwordRun : public ResumeFixture {
 protected:
  SubwordRun() { write("corpus.txt", prose(12'000)); }

  nlohmann::json output_of(const char* command, const Words& flags) const {
    return nlohmann::json::parse(
        succeed(overridden({command, "--init_dir=run", "--device=cpu", "--json"}, flags)).out);
  }
};

TEST_F(SubwordRun, ResumesToTheSameBitsWithItsStoredTokenizer) {
  const Words flags = stateful({"--tokenizer=bpe:300", "--tie_weights", "--embedding_size=16"});
  train(overridden(flags, {"--output_dir=unbroken"}));
  train(overridden(flags, {"--max_steps=11"}));
  EXPECT_THAT(train(flags).err, Not(HasSubstr("training the tokenizer")));
  EXPECT_TRUE(same_state("run", "unbroken"));
  EXPECT_EQ(curves("run"), curves("unbroken"));
  EXPECT_THAT(refusal({"train", "--init_dir=run", "--tokenizer=bpe:301"}),
              HasSubstr("--tokenizer bpe:300 -> bpe:301"));
}

TEST_F(SubwordRun, TheTokenizerSeesOnlyTheTrainingSplit) {
  std::string held_out;
  while (held_out.size() < 1000) held_out += " zqzq";
  write("corpus.txt", prose(9000) + held_out);
  train({"--tokenizer=bpe:400", "--max_steps=1"});
  EXPECT_THAT(read("run/vocab.json"), ::testing::AllOf(HasSubstr("meaning"), Not(HasSubstr("z"))));
}

TEST_F(SubwordRun, BitsAreCountedForEachCharacterOfTheSameSplits) {
  train({"--output_dir=of_characters"});
  train({"--tokenizer=bpe:300"});
  const nlohmann::json test = output_of("eval", {"--split=test"});
  EXPECT_LT(test.at("predictions"), 200);
  EXPECT_NEAR(test.at("characters"),
              output_of("eval", {"--split=test", "--init_dir=of_characters"}).at("characters"), 8);
  EXPECT_DOUBLE_EQ(test.at("bpc"), read_json("run/result.json").at("test_bpc"));
  EXPECT_THAT(read("run/metrics.jsonl"), HasSubstr("\"bpc\":"));

  // The first subword is not predicted, and 石 is three bytes.
  write("other.txt", "\n石 a  cairn\t\u2581");
  const nlohmann::json other = output_of("eval", {"--data_file=other.txt"});
  EXPECT_EQ(other.at("characters"), 12);
  EXPECT_NEAR(
      other.at("bpc"),
      other.at("loss").get<double>() * other.at("predictions").get<double>() / std::log(2) / 12,
      1e-9);
  EXPECT_EQ(output_of("eval", {"--data_file=other.txt", "--per_line"}).at("characters"), 13);
}

TEST_F(SubwordRun, ASampleHasItsLengthInCharactersAndIsAlwaysUtf8) {
  train({"--tokenizer=bpe:300", "--max_steps=1"});
  const std::string printed =
      succeed({"sample", "--init_dir=run", "--start_text=石 the", "--length=500", "--seed=1"}).out;
  std::string_view rest = printed;
  EXPECT_EQ(text::take_utf8(rest).size(), 5 + 500 + 1);
  EXPECT_EQ(rest, "");
  EXPECT_THAT(printed, ::testing::StartsWith("石 the"));
}

TEST_F(SubwordRun, APromptMayEndInsideASubword) {
  train({"--tokenizer=bpe:400", "--num_epochs=8", "--learning_rate=0.03"});
  EXPECT_EQ(
      output_of("sample", {"--start_text=a cairn of mean", "--length=3", "--max_prob"}).at("text"),
      "a cairn of meaning");
}

TEST_F(SubwordRun, AnExportCarriesTheTokenizerWhichStartsOtherRuns) {
  train({"--tokenizer=unigram:290", "--tie_weights"});
  EXPECT_EQ(ckpt::Reader::open(folder_ / "run").find("output/weight"), nullptr);
  succeed({"export", "--init_dir=run", "--output=exported"});
  succeed({"export", "--init_dir=run", "--output=served", "--to=onnx"});
  EXPECT_EQ(read("served/tokenizer.model"), read("exported/tokenizer.model"));
  EXPECT_EQ(output_of("eval", {"--init_dir=exported", "--data_file=corpus.txt"}).at("bpc"),
            output_of("eval", {}).at("bpc"));

  // A run needs its tokenizer's file only to start.
  const Words flags = {"--tokenizer=served/tokenizer.model", "--tie_weights",
                       "--output_dir=from_file"};
  train(overridden(flags, {"--max_steps=2"}));
  std::filesystem::rename(folder_ / "served", folder_ / "moved");
  train(overridden(flags, {"--max_steps=4"}));
  train(overridden(flags, {"--tokenizer=moved/tokenizer.model"}));
  EXPECT_TRUE(same_state("from_file", "run"));

  write("corpus.txt", prose(3000) + " new wörds");
  train({"--init_model=exported", "--output_dir=tuned"});
  EXPECT_EQ(read("tuned/vocab.json"), read("run/vocab.json"));
  EXPECT_EQ(read_json("tuned/result.json").at("params").at("tie_weights"), true);
  train({"--init_model=run", "--output_dir=apart", "--tie_weights=false"});
  EXPECT_NE(ckpt::Reader::open(folder_ / "apart").find("output/weight"), nullptr);
  EXPECT_THAT(refusal(train_words({"--init_model=apart", "--output_dir=new", "--tie_weights"})),
              HasSubstr("has another shape"));
  EXPECT_THAT(refusal(train_words({"--init_model=run", "--output_dir=new", "--tokenizer=chars"})),
              HasSubstr("has another shape"));
}

TEST_F(SubwordRun, AnExportOfCharactersRemovesOnlyAnEarlierExportsTokenizer) {
  train({"--tokenizer=bpe:300", "--output_dir=of_subwords", "--max_steps=1"});
  train({"--max_steps=1"});
  succeed({"export", "--init_dir=of_subwords", "--output=exported"});
  const std::string tokenizer = read("exported/tokenizer.model");
  succeed({"export", "--init_dir=run", "--output=exported"});
  EXPECT_FALSE(exists("exported/tokenizer.model"));
  write("exported/tokenizer.model", tokenizer);
  succeed({"export", "--init_dir=run", "--output=exported"});
  EXPECT_TRUE(exists("exported/tokenizer.model"));
}

TEST_F(SubwordRun, MistakesAreRefused) {
  const std::pair<Words, const char*> cases[] = {
      {{"--tokenizer=bpe:100"}, "256 bytes"},
      {{"--tokenizer=bpe:2000000"}, "1000000"},
      {{"--tokenizer=bpe"}, "must be chars, bpe:N"},
      {{"--tokenizer=corpus.txt"}, "corpus.txt is not a SentencePiece model"},
      {{"--tokenizer=bpe:300", "--encoding=bytes"}, "drop --encoding bytes"},
      {{"--tie_weights", "--embedding_size=8"}, "equal to --hidden_size, 16, not 8"}};
  for (const auto& [flags, message] : cases)
    EXPECT_THAT(refusal(train_words(flags)), HasSubstr(message));
}

TEST_F(SubwordRun, ShakespeareFillsAThousandPiecesAndIsLearnt) {
  const auto corpus = external_data("tiny_shakespeare.txt");
  if (!corpus) GTEST_SKIP() << "needs tiny_shakespeare.txt";
  write("corpus.txt", read_file(*corpus).substr(0, 150'000));
  const Words flags = {"--learning_rate=0.02", "--num_epochs=2", "--hidden_size=24"};
  train(overridden(flags, {"--tokenizer=bpe:1000"}));
  EXPECT_EQ(read_json("run/result.json").at("params").at("vocab_size"), 1000);
  EXPECT_LT(read_json("run/result.json").at("test_bpc"), 2.8);
}

}  // namespace
}  // namespace cairnn::testing
