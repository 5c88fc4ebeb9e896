// Models of examples, samples in batches, and scores for each line.

#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "cairnn/text/lines.h"
#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

class LineModel : public ResumeFixture {
 protected:
  /// A sorted list, in which each word ends in the letter that it starts with.
  LineModel() {
    for (const char first : std::string("abcdefgh")) {
      for (int k = 0; k < 150; ++k) words_.push_back(first + std::string(1 + k % 3, 'x') + first);
    }
    write("corpus.txt", joined(words_));
  }

  static std::string joined(const Words& lines, const std::string& end = "\n") {
    std::string text;
    for (const std::string& line : lines) text += line + end;
    return text;
  }

  void learn(const Words& flags = {}) const {
    train(overridden(
        {"--examples=lines", "--num_epochs=80", "--learning_rate=0.03", "--lr_schedule=cosine"},
        flags));
  }

  nlohmann::json json_of(const char* command, const Words& flags) const {
    return nlohmann::json::parse(
        succeed(overridden({command, "--init_dir=run", "--device=cpu", "--json"}, flags)).out);
  }

  Words samples(const Words& flags) const {
    const nlohmann::json result = json_of("sample", overridden({"--seed=1"}, flags));
    Words texts;
    for (const auto& sample : result.at("samples")) texts.push_back(sample.at("text"));
    return texts;
  }

  Words words_;
};

TEST_F(LineModel, ASortedListIsLearntWholeAndSamplesAreItsExamples) {
  learn();
  // A word is one of 8 times 3, in 5 predictions on average.
  EXPECT_NEAR(std::log(read_json("run/result.json").at("best_valid_ppl").get<double>()),
              std::log(24) / 5, 0.05);
  const Words made = samples({"--num_samples=400", "--top_p=0.95"});
  EXPECT_EQ(std::set(made.begin(), made.end()), std::set(words_.begin(), words_.end()));
  EXPECT_EQ(
      succeed({"sample", "--init_dir=run", "--num_samples=400", "--top_p=0.95", "--seed=1"}).out,
      joined(made));
  EXPECT_THAT(samples({"--num_samples=9", "--start_text=cx", "--top_p=0.9"}),
              Each(MatchesRegex("cx+c")));
}

TEST_F(LineModel, FilesAsPeopleSaveThemGiveTheCleanRun) {
  learn({"--output_dir=clean", "--max_steps=9"});
  const std::string half = joined({words_.begin(), words_.begin() + 600}, "\r\n \t\r\n");
  std::string rest = joined({words_.begin() + 600, words_.end()}, "\r");
  rest.pop_back();
  write("saved/1.txt", "\xEF\xBB\xBF\n" + half.substr(0, half.size() - 6));
  write("saved/2.txt", rest);
  write("saved/.DS_Store", std::string(9, '\0'));
  learn({"--data_file=saved", "--max_steps=9"});
  EXPECT_TRUE(same_state("run", "clean"));
}

TEST_F(LineModel, AStoppedRunResumesToTheSameBits) {
  write("corpus.txt", prose(4000));
  for (const char* tokenizer : {"--tokenizer=chars", "--tokenizer=unigram:280"}) {
    const Words flags = stateful({"--examples=lines", tokenizer, "--num_unrollings=4"});
    train(overridden(flags, {"--output_dir=unbroken", "--overwrite"}));
    std::filesystem::remove_all(folder_ / "run");
    for (const char* stop : {"--max_steps=1", "--max_steps=6", "--max_steps=13"})
      train(overridden(flags, {stop}));
    train(flags);
    EXPECT_TRUE(same_state("run", "unbroken"));
    EXPECT_EQ(curves("run"), curves("unbroken"));
  }
  EXPECT_THAT(refusal({"train", "--init_dir=run", "--examples=none"}),
              HasSubstr("--examples lines -> none"));
}

TEST_F(LineModel, EachLineHasARowInTheFilesOrderWhateverItsNeighbours) {
  learn();
  write("some.txt", "axxb\r\n \r\nhxh\r\naxxa");
  const nlohmann::json scored = json_of("eval", {"--data_file=some.txt", "--per_line"});
  const nlohmann::json& lines = scored.at("lines");
  ASSERT_EQ(lines.size(), 4);
  EXPECT_EQ(lines[1], nlohmann::json::parse(R"({"loss": null, "predictions": 0})"));
  EXPECT_EQ(lines[2].at("predictions"), 4);
  EXPECT_GT(lines[0].at("loss"), lines[3].at("loss").get<double>() + 0.5);
  EXPECT_NEAR(lines[2].at("loss"),
              json_of("sample", {"--evaluate", "--example_text=hxh"}).at("loss"), 1e-5);
  EXPECT_EQ(lines[2], json_of("eval", {"--per_line"}).at("lines").at(1050));
  // Without --per_line the examples are packed into streams, as in training.
  for (const char* key : {"loss", "bpc", "predictions"})
    EXPECT_NEAR(scored.at(key), json_of("eval", {"--data_file=some.txt"}).at(key), 1e-5) << key;
  EXPECT_THAT(succeed({"eval", "--init_dir=run", "--data_file=some.txt", "--per_line"}).out,
              MatchesRegex("[0-9.]+\t5\taxxb\nnan\t0\t\n[0-9.]+\t4\thxh\n[0-9.]+\t5\taxxa\n"));

  write("some.txt", "axa\n\naxza\n");
  EXPECT_THAT(refusal({"eval", "--init_dir=run", "--data_file=some.txt", "--per_line"}),
              HasSubstr("some.txt, line 3: 'z'"));
}

TEST_F(LineModel, ASplitScoresAsTheRunDidAndListsItsLinesInOrder) {
  learn();
  const nlohmann::json result = read_json("run/result.json");
  EXPECT_NEAR(json_of("eval", {"--split=valid"}).at("ppl"), result.at("best_valid_ppl"), 1e-5);
  EXPECT_NEAR(json_of("eval", {"--split=test", "--per_line"}).at("bpc"), result.at("test_bpc"),
              1e-5);
  std::string firsts;
  for (const std::string& row :
       text::split(succeed({"eval", "--init_dir=run", "--split=test", "--per_line"}).out, '\n')) {
    if (!row.empty()) firsts += row.back();
  }
  EXPECT_EQ(firsts.size(), 60);
  EXPECT_TRUE(std::ranges::is_sorted(firsts));
}

TEST_F(LineModel, EachFileIsAnExampleWithItsLineBreaks) {
  for (std::size_t k = 0; k < 300; ++k) {
    const std::string& word = words_[k * 4];
    write("clean/" + std::to_string(k), word + "\n\n" + word[0] + "\n");
    write("saved/" + std::to_string(k), word + "\r\n\r\n" + word[0]);
  }
  write("saved/blank", "\r\n \r\n");
  learn({"--examples=files", "--data_file=clean", "--output_dir=from_clean"});
  learn({"--examples=files", "--data_file=saved"});
  EXPECT_TRUE(same_state("run", "from_clean"));
  EXPECT_EQ(json_of("eval", {"--data_file=clean/0"}).at("predictions"), 8);
  EXPECT_THAT(samples({"--num_samples=9", "--temperature=0.3"}),
              Each(MatchesRegex("[a-h]x+[a-h]\n\n[a-h]\n")));
  EXPECT_THAT(succeed({"sample", "--init_dir=run", "--num_samples=2"}).out, HasSubstr("\n-----\n"));
}

TEST_F(LineModel, APlainModelCanBeTunedOnExamplesAndExportedAndReadBack) {
  train({"--output_dir=plain"});
  learn({"--init_model=plain"});
  EXPECT_THAT(samples({"--num_samples=20", "--top_p=0.9"}), Each(MatchesRegex("[a-h]x+[a-h]")));
  succeed({"export", "--init_dir=run", "--output=exported"});
  EXPECT_EQ(samples({"--num_samples=20", "--init_dir=exported"}), samples({"--num_samples=20"}));
  EXPECT_THAT(refusal(train_words({"--output_dir=new", "--examples=lines", "--best_model=plain"})),
              HasSubstr("it has --examples none"));
}

TEST_F(LineModel, ASampleDependsOnTheSeedAndItsNumberAlone) {
  write("corpus.txt", prose(4000));
  train();
  const Words many = samples({"--num_samples=300"});
  EXPECT_EQ(std::set(many.begin(), many.end()).size(), 300);
  EXPECT_EQ(samples({"--num_samples=5"}), Words(many.begin(), many.begin() + 5));
  EXPECT_EQ(succeed({"sample", "--init_dir=run", "--seed=1"}).out, many[0] + "\n");
  const std::size_t stop = many[0].find("e ", 23);
  ASSERT_NE(stop, std::string::npos);
  EXPECT_EQ(succeed({"sample", "--init_dir=run", "--seed=1", "--stop=e "}).out,
            many[0].substr(0, stop) + "\n");

  write("prompts.txt",
        "\xEF\xBB\xBF"
        "a cairn\r\n\r\nThe meaning of life is ");
  const nlohmann::json result =
      json_of("sample", {"--seed=1", "--prompts=prompts.txt", "--num_samples=2"});
  ASSERT_EQ(result.at("samples").size(), 4);
  EXPECT_EQ(result["samples"][1].at("prompt"), "a cairn");
  EXPECT_EQ(result["samples"][3].at("text"), many[3]);
  EXPECT_EQ(result.at("text"), result["samples"][0].at("text"));
}

TEST_F(LineModel, AModelOfRawBytesGetsItsOwnLineEndsAndPrompts) {
  write("corpus.txt", joined(words_, "\xE9\r\n"));
  train({"--encoding=bytes"});
  EXPECT_EQ(json_of("eval", {"--per_line"}).at("lines").at(0).at("predictions"), 6);
  write("prompts.txt", "axa\xE9\r\n");
  EXPECT_EQ(succeed({"sample", "--init_dir=run", "--prompts=prompts.txt", "--encoding=bytes",
                     "--length=0"})
                .out,
            "axa\xE9\n");
}

TEST_F(LineModel, MistakesAreRefused) {
  train();
  write("prompts.txt", "ax\n\naz\n");
  write("empty.txt", "\n\n");
  const std::pair<Words, const char*> cases[] = {
      {{"sample", "--prompts=prompts.txt"}, "prompts.txt, line 3, has 'z'"},
      {{"sample", "--prompts=empty.txt"}, "empty.txt is empty"},
      {{"sample", "--prompts=prompts.txt", "--start_text=a"}, "only one of them"},
      {{"sample", "--stop="}, "--stop is empty"},
      {{"sample", "--num_samples=0"}, "--num_samples"},
      {{"sample", "--evaluate", "--prompts=prompts.txt"}, "eval --per_line"},
      {{"eval", "--per_line", "--split=valid"}, "is not made of lines"},
      {{"eval", "--per_line", "--watch"}, "cannot take --per_line"},
      {{"eval", "--per_line", "--data_file=empty.txt"}, "empty.txt is empty"}};
  for (const auto& [words, message] : cases)
    EXPECT_THAT(refusal(overridden(words, {"--init_dir=run"})), HasSubstr(message));
  EXPECT_THAT(refusal(train_words({"--examples=files", "--output_dir=new"})),
              HasSubstr("1 in all, leave none to train on"));
}

}  // namespace
}  // namespace cairnn::testing
