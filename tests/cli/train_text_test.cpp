// Training on text as people save it.

#include <nlohmann/json.hpp>

#include "cairnn/text/printable.h"
#include "cairnn/text/unicode.h"
#include "cli/run_fixture.h"

namespace cairnn::testing {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

using TrainText = RunFixture;

std::string replace_each(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

/// ASCII as UTF-16 or UTF-32.
std::string widened(std::string_view text, std::string_view before, std::string_view after) {
  std::string result;
  for (const char c : text) result.append(before).append(1, c).append(after);
  return result;
}

TEST_F(TrainText, MarksAndLineEndsGiveTheRunOfTheCleanFile) {
  train();
  const std::string clean = read("corpus.txt");
  const std::string windows = replace_each(clean, '\n', "\r\n");
  for (const std::string& saved : {"\xEF\xBB\xBF" + clean, windows, replace_each(clean, '\n', "\r"),
                                   "\xFF\xFE" + widened(windows, "", "\0"s),
                                   "\0\0\xFE\xFF"s + widened(clean, "\0\0\0"s, "")}) {
    write("saved.txt", saved);
    train({"--data_file=saved.txt", "--output_dir=other", "--overwrite"});
    EXPECT_TRUE(weights("other") == weights("run")) << text::printable(saved.substr(0, 20));
    EXPECT_EQ(read("other/vocab.json"), read("run/vocab.json"));
  }
}

TEST_F(TrainText, APipeGivesTheRunOfTheFile) {
  train();
  for (const char* pipe : {"--data_file=/dev/stdin", "--data_file=-"}) {
    train({pipe, "--output_dir=piped", "--overwrite"}, {.input = read("corpus.txt")});
    EXPECT_TRUE(weights("piped") == weights("run")) << pipe;
  }
}

TEST_F(TrainText, AWindowsApostropheIsRefusedUntilTheEncodingIsGiven) {
  write("corpus.txt", "one\nit\x92s " + prose(2000));
  EXPECT_THAT(refusal(train_words({})),
              AllOf(HasSubstr("line 2, byte offset 6"), HasSubstr("--encoding cp1252")));
  train({"--encoding=Windows-1252"});
  EXPECT_TRUE(read_json("run/vocab.json").contains("’"));
  EXPECT_EQ(succeed({"sample", "--init_dir=run", "--start_text=it’s", "--length=0"}).out, "it’s\n");
  // The run's encoding is the default for what it scores.
  succeed({"eval", "--init_dir=run", "--data_file=corpus.txt"});
}

TEST_F(TrainText, ARunThatMisreadGb18030IsToldHowToGoOn) {
  std::string text;
  for (int i = 0; i < 200; ++i) text += "1917 \xC4\xEA\n";
  // This is the run that the right file once gave.
  write("corpus.txt", replace_each(text, '1', "7"));
  train({"--encoding=gb18030", "--max_steps=2"});
  write("corpus.txt", text);

  const std::string advice = "--init_model run --data_file corpus.txt --encoding gb18030";
  for (const Words& words : {train_words({}), Words{"train", "--init_dir=run"}}) {
    EXPECT_THAT(refusal(words), AllOf(HasSubstr("each 1 for a 7"), HasSubstr(advice)));
  }
  EXPECT_THAT(refusal({"eval", "--init_dir=run"}), HasSubstr("each 1 for a 7"));
  succeed({"train", "--init_model=run", "--data_file=corpus.txt", "--encoding=gb18030",
           "--output_dir=mended", "--num_epochs=1", "--device=cpu"});
  EXPECT_EQ(read_json("mended/vocab.json")["1"], read_json("run/vocab.json").size());
}

TEST_F(TrainText, GreekChineseAndEmojiWithNoSpaceAreLearnedInTheCLocale) {
  const ProcessOptions plain{.environment = {"LC_ALL=C"}};
  std::string cycle;
  for (int i = 0; i < 1000; ++i) cycle += "αβ中文😀";
  write("corpus.txt", cycle);
  train({"--learning_rate=0.05", "--num_epochs=2"}, plain);
  EXPECT_EQ(
      succeed({"sample", "--init_dir=run", "--start_text=αβ", "--length=6", "--max_prob"}, plain)
          .out,
      "αβ中文😀αβ中\n");

  const std::string sample = succeed({"sample", "--init_dir=run", "--length=30"}, plain).out;
  std::string_view rest = sample;
  EXPECT_GT(text::take_utf8(rest).size(), 30);
  EXPECT_EQ(rest, "");
}

TEST_F(TrainText, ThousandsOfDistinctCharactersTrain) {
  std::u32string chinese;
  for (char32_t i = 0; i < 4000; ++i) chinese.push_back(0x4E00 + i * 7 % 3000);
  write("corpus.txt", text::to_utf8(chinese));
  train({"--hidden_size=4"});
  EXPECT_EQ(read_json("run/result.json")["params"]["vocab_size"], 3000);
  EXPECT_EQ(succeed({"sample", "--init_dir=run", "--start_text=一", "--length=9"}).out.size(), 31);
}

TEST_F(TrainText, RawBytesComeBackAsRawBytes) {
  std::string cycle;
  for (int i = 0; i < 1000; ++i) cycle += "\xFF\0\r\n\x92"s;
  write("corpus.txt", cycle);
  train({"--encoding=bytes", "--learning_rate=0.05", "--num_epochs=2"});
  EXPECT_EQ(
      succeed({"sample", "--init_dir=run", "--start_text=\r\n", "--length=4", "--max_prob"}).out,
      "\r\n\x92\xFF\0\r\n"s);
}

TEST_F(TrainText, FewerCharactersThanOneBatchTrain) {
  write("corpus.txt", prose(60));
  train();
  EXPECT_TRUE(read_json("run/result.json")["test_ppl"].is_number());
}

TEST_F(TrainText, WhatIsNotTextIsRefusedByItsCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "is empty"}, {"\x1F\x8B\x08\0"s, "gzip"}, {"%PDF-1.4", "PDF"}, {"a", "character"}};
  for (const auto& bad : cases) {
    write("corpus.txt", bad.first);
    EXPECT_THAT(refusal(train_words({})), AllOf(HasSubstr("corpus.txt"), HasSubstr(bad.second)));
  }
  std::filesystem::create_directory(folder_ / "bare");
  EXPECT_THAT(refusal(train_words({"--data_file=bare"})), HasSubstr("folder"));
  EXPECT_THAT(refusal(train_words({"--data_file=absent"})), HasSubstr("absent"));
}

TEST_F(TrainText, BadSettingsAreRefusedBeforeAnyFileIsMade) {
  for (const std::string flag : {"--valid_frac=0.2", "--batch_size=0", "--num_layers=-2",
                                 "--hidden_size=9999999999", "--hiden_size=8"}) {
    EXPECT_THAT(refusal(train_words({flag})), HasSubstr(flag.substr(0, flag.find('='))));
  }
  EXPECT_THAT(refusal(train_words({"--batch_size=1000000", "--num_unrollings=1000000"})),
              HasSubstr("--batch_size"));
}

TEST_F(TrainText, AnEmptySplitIsSkippedWithAWord) {
  EXPECT_THAT(train({"--train_frac=0.95"}).err, HasSubstr("no test text"));
  EXPECT_TRUE(read_json("run/result.json")["test_ppl"].is_null());
  EXPECT_THAT(train({"--valid_frac=0", "--overwrite"}).err, HasSubstr("no validation"));
  EXPECT_TRUE(read_json("run/result.json")["test_ppl"].is_number());
  succeed({"sample", "--init_dir=run"});
}

}  // namespace
}  // namespace cairnn::testing
