// Corpora of several files, held-out files, and runs that move with their data.

#include <nlohmann/json.hpp>

#include "cairnn/ckpt/reader.h"
#include "cairnn/ckpt/writer.h"
#include "cli/resume_fixture.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Corpora : public ResumeFixture {
 protected:
  Corpora() {
    write("texts/a/deep/2.txt", first_);
    write("texts/b.txt", second_);
    write("texts/c d.txt", third_);
    write("corpus.txt", first_ + second_ + third_);
  }

  double perplexity(const Words& flags) const {
    const Outcome outcome =
        succeed(overridden({"eval", "--init_dir=run", "--device=cpu", "--json"}, flags));
    return nlohmann::json::parse(outcome.out).at("ppl");
  }

  const std::string first_ = prose(900) + "\n", second_ = "Second " + prose(700) + "\n",
                    third_ = "Third é " + prose(800) + "\n";
};

TEST_F(Corpora, FilesAndFoldersGiveTheRunOfTheirJoinedText) {
  train({"--output_dir=joined"});
  train({"--output_dir=listed", "--data_file", "texts/a", "texts/b.txt", "texts/c d.txt"});
  EXPECT_TRUE(same_state("listed", "joined"));

  write("texts/.DS_Store", std::string(100, '\0'));
  write("texts/.git/HEAD", "hidden");
  write("texts/empty.txt", "");
  write("texts/b.txt", "\xEF\xBB\xBF" + second_.substr(0, second_.size() - 1));
  write("texts/c d.txt", third_.substr(0, third_.size() - 1) + "\r\n");
  // The run lies among its texts, and must not read itself when it resumes.
  train({"--output_dir=texts/run", "--data_file=texts", "--max_steps=4"});
  train({"--output_dir=texts/run", "--data_file=texts", "--max_steps=6"});
  train({"--output_dir=texts/run", "--data_file=texts/a", "texts/b.txt", "texts/c d.txt",
         "texts/run"});
  EXPECT_TRUE(same_state("texts/run", "joined"));
}

TEST_F(Corpora, ABadFileIsNamed) {
  write("texts/b.txt", "one\ntwo \x92\n");
  EXPECT_THAT(refusal(train_words({"--data_file=texts"})), HasSubstr("texts/b.txt, line 2,"));
  EXPECT_THAT(refusal(train_words({"--valid_file=texts/b.txt"})),
              HasSubstr("texts/b.txt, line 2,"));
  EXPECT_THAT(refusal(train_words({"--data_file=corpus.txt", "absent"})),
              HasSubstr("--data_file absent does not exist"));
  write("hidden/.only", "text");
  EXPECT_THAT(refusal(train_words({"--test_file=hidden"})),
              HasSubstr("--test_file hidden is a folder with no file"));
  EXPECT_THAT(refusal(train_words({"--data_file=texts/a", "--output_dir=texts/a/"})),
              HasSubstr("a folder of its own"));
  write("empty.txt", "");
  EXPECT_THAT(refusal(train_words({"--valid_file=empty.txt"})), HasSubstr("empty.txt is empty"));
  std::filesystem::create_symlink("nowhere", folder_ / "texts/a/link");
  EXPECT_THAT(refusal(train_words({"--data_file=texts"})), HasSubstr("cannot read texts/a/link"));
  std::filesystem::create_directory_symlink("..", folder_ / "texts/a/deep/up");
  EXPECT_THAT(refusal(train_words({"--data_file=texts"})),
              HasSubstr("links to a folder that holds it"));
}

TEST_F(Corpora, HeldOutFilesReplaceTheFractionsAndAreLeftOutOfAFolder) {
  EXPECT_THAT(
      train({"--data_file=texts", "--valid_file=texts/b.txt", "--test_file=./texts/c d.txt"}).err,
      HasSubstr("901 to train, 708 to validate, 809 to test"));
  const nlohmann::json result = read_json("run/result.json");
  EXPECT_NEAR(result.at("best_valid_ppl"), perplexity({"--data_file=texts/b.txt"}), 1e-4);
  EXPECT_NEAR(result.at("test_ppl"), perplexity({"--data_file=texts/c d.txt"}), 1e-4);
  EXPECT_NEAR(result.at("test_ppl"), perplexity({"--split=test"}), 1e-4);
  EXPECT_EQ(perplexity({"--split=train"}), perplexity({"--data_file=texts/a"}));
  EXPECT_THAT(succeed({"eval", "--init_dir=run", "--data_file=corpus.txt", "--split=test"}).err,
              HasSubstr("--data_file is not read"));
  EXPECT_THAT(succeed({"eval", "--init_dir=run", "--data_file=texts/a", "--split=valid",
                       "--train_frac=0.5", "--valid_frac=0.1"})
                  .out,
              HasSubstr(" 89 predictions"));
  EXPECT_THAT(refusal({"eval", "--init_dir=run", "--valid_file=corpus.txt"}),
              HasSubstr("only with --split valid"));
  succeed(
      {"train", "--config=run/result.json", "--output_dir=again", "--device=cpu", "--threads=1"});
  EXPECT_TRUE(same_state("again", "run"));

  write("texts/b.txt", second_ + "a");
  EXPECT_THAT(refusal({"train", "--init_dir=run"}), HasSubstr("is not the corpus"));
}

TEST_F(Corpora, AFractionMayStillMakeTheSplitThatHasNoFile) {
  const auto splits = [&](Words flags) {
    flags.insert(flags.end(), {"--data_file=texts/a", "--overwrite", "--max_steps=1"});
    return train(flags).err;
  };
  EXPECT_THAT(splits({"--valid_file=texts/b.txt"}),
              HasSubstr("901 to train, 708 to validate, 0 to test"));
  EXPECT_THAT(splits({"--valid_file=texts/b.txt", "--train_frac=0.9"}),
              HasSubstr("810 to train, 708 to validate, 91 to test"));
  EXPECT_THAT(splits({"--test_file=texts/b.txt", "--valid_frac=0.1"}),
              HasSubstr("810 to train, 91 to validate, 708 to test"));
  EXPECT_THAT(succeed({"eval", "--init_dir=run", "--split=valid"}).out,
              HasSubstr(" 90 predictions"));
  EXPECT_THAT(refusal(train_words({"--valid_file=texts/b.txt", "--valid_frac=0.1", "--overwrite"})),
              HasSubstr("--valid_file replaces --valid_frac"));
  EXPECT_THAT(train({"--valid_file=corpus.txt", "--overwrite"}).err,
              HasSubstr("warning: corpus.txt is held out"));
}

TEST_F(Corpora, ARunThatMovesWithItsDataResumesFromAnyFolder) {
  for (const bool absolute : {false, true}) {
    const std::string place = absolute ? (folder_ / "old/").string() : "old/";
    std::filesystem::remove_all(folder_ / "old");
    std::filesystem::create_directory(folder_ / "old");
    std::filesystem::copy(folder_ / "texts", folder_ / "old/texts",
                          std::filesystem::copy_options::recursive);
    const Words data = {"--data_file=" + place + "texts", "--valid_file=" + place + "texts/b.txt"};
    train(overridden(data, {"--output_dir=unbroken", "--overwrite"}));
    train(overridden(data, {"--output_dir=old/runs/one", "--max_steps=3"}));
    const std::string moved = absolute ? "moved: é" : "new";
    std::filesystem::rename(folder_ / "old", folder_ / moved);
    write("old/texts/b.txt", "Another text of that name, with new characters: XYZ");
    succeed({"eval", "--init_dir=" + moved + "/runs/one", "--split=valid", "--device=cpu"});
    succeed({"train", "--init_dir=" + moved + "/runs/one", "--device=cpu", "--threads=1"});
    EXPECT_TRUE(same_state(moved + "/runs/one", "unbroken"));
  }
}

TEST_F(Corpora, OnlyARunThatTheFirstReleaseWouldMisreadHasVersion2) {
  const auto manifest = [&](Words flags) {
    flags.insert(flags.end(), {"--overwrite", "--max_steps=1"});
    train(flags);
    return read_json("run/save_model/model-1/manifest.json");
  };
  EXPECT_EQ(manifest({}).at("version"), 1);
  for (const char* flag : {"--data_file=texts", "--test_file=texts", "--examples=lines",
                           "--tokenizer=bpe:300", "--locked_dropout", "--tie_weights"})
    EXPECT_EQ(manifest({flag}).at("version"), 2) << flag;
  succeed({"ckpt", "average", "run", "--output=mean"});
  EXPECT_EQ(read_json("mean/manifest.json").at("features"), nlohmann::json({"tied_weights"}));
}

TEST_F(Corpora, AFeatureOfALaterReleaseIsRefused) {
  train();
  const ckpt::Reader saved = ckpt::Reader::open(folder_ / "run");
  float weight = 0;
  ckpt::Object state([&](ckpt::Visitor& visitor) {
    visitor.tensor("weight", {&weight, ckpt::DType::f32, {}});
  });
  ckpt::SaveOptions options{.features = {"telepathy"}};
  for (const std::string& name : saved.side_files())
    options.side_files[name] = saved.side_file(name).value();
  ckpt::Writer().save(ckpt::Plan(state), folder_ / "later", options).wait();
  EXPECT_THAT(refusal({"sample", "--model_path=later"}),
              AllOf(HasSubstr("\"telepathy\""), HasSubstr("later one")));
}

// The fixture never changes.
TEST_F(Corpora, AVersion2RunOpensAndResumes) {
  std::filesystem::copy(fixture("run_v2"), folder_ / "old",
                        std::filesystem::copy_options::recursive);
  const nlohmann::json expected = read_json("old/expected.json");
  EXPECT_NEAR(perplexity({"--init_dir=old/run"}), expected.at("ppl_as_saved"), 1e-3);
  succeed({"train", "--init_dir=old/run", "--restore=strict", "--device=cpu"});
  const nlohmann::json result = read_json("old/run/result.json");
  EXPECT_EQ(result.at("step"), expected.at("final_step"));
  EXPECT_NEAR(result.at("test_ppl"), expected.at("final_test_ppl"), 1e-3);
}

TEST_F(Corpora, TheResultSaysWhatRanAndAChangeIsNoted) {
  train({"--max_steps=2"});
  const nlohmann::json result = read_json("run/result.json");
  EXPECT_EQ("cairnn " + result.at("version").get<std::string>() + "\n", succeed({"--version"}).out);
  EXPECT_EQ(result.at("device"), "cpu");
  EXPECT_EQ(result.at("threads"), 1);
  EXPECT_EQ(result.at("replicas"), 1);
  EXPECT_THAT(train({"--threads=2"}).err, HasSubstr("the run was on cpu (1 thread"));
  EXPECT_EQ(nlohmann::json::parse(train({"--json"}).out).at("threads"), 2);
}

}  // namespace
}  // namespace cairnn::testing
