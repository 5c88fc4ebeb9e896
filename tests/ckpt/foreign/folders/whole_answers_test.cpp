// A command's answer is about the whole checkpoint, or says what it left out.

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cairnn/ckpt/manager.h"
#include "cairnn/ckpt/transform.h"
#include "ckpt/foreign/scratch_folder.h"
#include "support/process.h"

namespace cairnn::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::Pair;

class WholeAnswers : public ScratchFolder {
 protected:
  Outcome run(std::vector<std::string> words, int exit_code = 0) const {
    words.insert(words.begin(), "ckpt");
    Outcome outcome = run_cairnn(words, {.folder = dir_.path()});
    EXPECT_EQ(outcome.exit_code, exit_code) << outcome;
    return outcome;
  }

  nlohmann::json json_of(std::vector<std::string> words, int exit_code = 0) const {
    words.emplace_back("--json");
    return nlohmann::json::parse(run(words, exit_code).out);
  }

  static std::set<std::string> names_in(const nlohmann::json& rows) {
    std::set<std::string> names;
    for (const auto& row : rows) names.insert(row.at("name").get<std::string>());
    return names;
  }

  std::map<std::string, std::string> statuses(const std::string& path, int exit_code) const {
    std::map<std::string, std::string> found;
    const nlohmann::json result = json_of({"verify", path}, exit_code);
    for (const auto& row : result.at("checkpoints")) found[row.at("path")] = row.at("status");
    return found;
  }
};

TEST_F(WholeAnswers, EveryCommandNamesAnUnsupportedArrayInTextAndInJson) {
  copy_of("arrays/unsupported.pt", "m.pt");
  const std::vector<std::vector<std::string>> lines{
      {"show", "m.pt"},
      {"verify", "m.pt"},
      {"convert", "m.pt", "m.safetensors"},
      {"average", "m.pt", "m.pt", "--output", "mean"}};
  for (const auto& words : lines) {
    SCOPED_TRACE(words[0]);
    const Outcome outcome = run(words);
    EXPECT_THAT(outcome.out + outcome.err, HasSubstr("left out \"masked\": unsupported"));
    std::filesystem::remove_all(dir_ / "mean");
    const nlohmann::json result = json_of(words);
    const auto& holder = words[0] == "verify" ? result.at("checkpoints").at(0) : result;
    EXPECT_THAT(names_in(holder.at("left_out")), IsSupersetOf({"masked", "complex128", "meta"}));
  }
}

TEST_F(WholeAnswers, ALongListIsCountedInTextAndWholeInJson) {
  std::map<std::string, std::string> metadata;
  for (char name = 'a'; name <= 't'; ++name) metadata[{name}] = "1";
  write_floats("m.safetensors", {{"w", 1}}, metadata);
  const std::vector<std::string> words{"average", "m.safetensors", "--output", "mean"};

  EXPECT_THAT(run(words).err,
              HasSubstr(R"(left out "a", "b", "c", "d", "e", "f", "g", and 13 more: scalars)"));
  std::filesystem::remove_all(dir_ / "mean");
  EXPECT_EQ(json_of(words).at("left_out").size(), 20);
}

TEST_F(WholeAnswers, VerifyNamesWhatItDidNotCheckInAFolder) {
  for (const char* name : {"f/net.pt", "f/ema/net.pt"}) write_floats(name, {{"w", 1}});
  EXPECT_THAT(statuses("f", 0), ElementsAre(Pair("f/ema", "unsupported"), Pair("f/net.pt", "ok")));
}

TEST_F(WholeAnswers, AnEmptySaveAmongOthersIsDamagedWhateverItsName) {
  write_floats("f/net_1.weights", {{"w", 1}});
  write_file(dir_ / "f/net_2.weights", "");
  EXPECT_THAT(statuses("f", 1),
              ElementsAre(Pair("f/net_1.weights", "ok"), Pair("f/net_2.weights", "damaged")));

  std::filesystem::create_directory(copy_of("folders/trainer_run", "run") / "checkpoint-15");
  EXPECT_EQ(statuses("run", 1).at("run/checkpoint-15"), "damaged");
  EXPECT_EQ(open("run").step(), 10);
  EXPECT_THAT(warnings_, HasSubstr("checkpoint-15"));
}

TEST_F(WholeAnswers, VerifyFindsACutVocabularyBesideAWholeModel) {
  std::filesystem::copy(fixture("import/save_folders/lstm"), dir_ / "save");
  EXPECT_THAT(statuses("save", 0), ElementsAre(Pair("save/model.ckpt-2", "ok")));
  const std::string whole = read_file(dir_ / "save/chars_vocab.pkl");
  for (const std::size_t length : {std::size_t{0}, whole.size() / 2, whole.size() - 1}) {
    write_file(dir_ / "save/chars_vocab.pkl", whole.substr(0, length));
    EXPECT_THAT(statuses("save", 1), ElementsAre(Pair("save/chars_vocab.pkl", "damaged"),
                                                 Pair("save/model.ckpt-2", "ok")))
        << length;
  }
}

TEST_F(WholeAnswers, DiffComparesThePickledVocabulariesOfFolders) {
  for (const auto& [folder, pickle] : {std::pair{"a", "list.pkl"}, {"b", "tuple.pkl"}}) {
    write_floats(folder + std::string("/net-1.pt"), {{"w", 1}});
    std::filesystem::copy(fixture("import/vocabularies") / pickle, dir_ / folder / "vocab.pkl");
  }
  write_file(dir_ / "a/checkpoint", "net-1.pt\n");
  EXPECT_THAT(run({"diff", "a", "b"}).out, HasSubstr("vocab.pkl: the files differ"));
}

TEST_F(WholeAnswers, AnAverageHasNoPartOfASparseTensor) {
  copy_of("arrays/unsupported.pt", "m.pt");
  EXPECT_THAT(names_in(json_of({"average", "m.pt", "--output", "mean"}).at("left_out")),
              IsSupersetOf({"sparse", "sparse/1/1"}));
  EXPECT_THAT(keys_of(open("mean")), ElementsAre("w"));
}

TEST_F(WholeAnswers, DiffDoesNotExitZeroOverWhatItCouldNotCompare) {
  copy_of("arrays/unsupported.pt", "m.pt");
  const Outcome outcome = run({"diff", "m.pt", "m.pt"}, 1);
  EXPECT_THAT(outcome.out, HasSubstr("meta: not compared"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("identical")));
  EXPECT_EQ(json_of({"diff", "m.pt", "m.pt"}, 1).at("identical"), false);

  write_floats("none.safetensors", {});
  EXPECT_THAT(run({"diff", "none.safetensors", "none.safetensors"}, 1).out, HasSubstr("neither"));
}

TEST_F(WholeAnswers, DiffSeesAChangeInAnyFileOfASave) {
  copy_of("folders/trainer_run/checkpoint-5", "a");
  copy_of("folders/trainer_run/checkpoint-5", "b");
  run({"diff", "a", "b"});
  write_file(dir_ / "b/optimizer.pt",
             read_file(foreign_fixture("folders/trainer_run/checkpoint-10/optimizer.pt")));
  EXPECT_THAT(names_in(json_of({"diff", "a", "b"}, 1).at("differences")),
              Contains("optimizer/state/0/exp_avg"));

  for (const std::string side : {"c", "d"}) {
    write_floats(side + "/m-1-of-2.safetensors", {{"first", side == "c" ? 1 : 3}});
    write_floats(side + "/m-2-of-2.safetensors", {{"last", 0}});
  }
  EXPECT_EQ(json_of({"diff", "c", "d"}, 1).at("differences"),
            R"([{"name": "first", "elements": 1, "largest": 2}])"_json);
}

TEST_F(WholeAnswers, DiffListsMetadataThatDiffersAndStillExitsZero) {
  write_floats("a.safetensors", {{"w", 1}}, {{"lr", "0.1"}, {"same", "x"}, {"old", "y"}});
  write_floats("b.safetensors", {{"w", 1}}, {{"lr", "0.2"}, {"same", "x"}});
  EXPECT_EQ(run({"diff", "a.safetensors", "b.safetensors"}).out,
            "all 1 tensors are identical\n"
            "lr: \"0.1\" against \"0.2\"\n"
            "old: only in the first\n"
            "scalars, metadata and side files that differ: 2\n");
  EXPECT_THAT(
      names_in(json_of({"diff", "a.safetensors", "b.safetensors"}).at("metadata_differences")),
      ElementsAre("lr", "old"));
}

TEST_F(WholeAnswers, DiffOfOursListsScalarsSideFilesAndAFileThatTheManifestLacks) {
  float weight = 1;
  std::int64_t epoch = 0;
  ckpt::Object model([&](ckpt::Visitor& visitor) {
    visitor.tensor("w", {&weight, ckpt::DType::f32, {1}});
    visitor.scalar("epoch", &epoch);
  });
  for (const std::string name : {"a", "b"}) {
    ++epoch;
    ckpt::Writer()
        .save(ckpt::Plan(model), dir_ / name, {.step = 10 * epoch, .side_files = {{"note", name}}})
        .wait();
  }
  EXPECT_EQ(json_of({"diff", "a", "b"}).at("metadata_differences"),
            R"([{"name": "epoch", "mismatch": "1 against 2"},
                {"name": "step", "mismatch": "10 against 20"},
                {"name": "note", "mismatch": "the files differ"}])"_json);
  write_floats("b/extra.safetensors", {{"v", 1}});
  EXPECT_THAT(run({"diff", "a", "b"}, 1).out, HasSubstr("extra.safetensors: not compared"));
}

TEST_F(WholeAnswers, ATiedWeightKeepsBothNamesThroughConvertAverageAndDiff) {
  write_floats("a.safetensors", {{"in", 1}}, {{"out", "in"}});
  write_floats("b.safetensors", {{"in", 3}}, {{"out", "in"}});
  write_floats("untied.safetensors", {{"in", 1}, {"out", 1}});
  run({"diff", "a.safetensors", "untied.safetensors"});
  run({"convert", "a.safetensors", "copy.safetensors"});
  EXPECT_THAT(open("copy.safetensors").load("out").to_doubles(), ElementsAre(1));
  run({"average", "a.safetensors", "b.safetensors", "--output", "mean"});
  EXPECT_THAT(open("mean").load("out").to_doubles(), ElementsAre(2));
}

TEST_F(WholeAnswers, AverageTakesATrainersModelsAndSaysThatItLeftOutTheOptimizer) {
  copy_of("folders/trainer_run", "run");
  const auto result = json_of({"average", "run", "--last", "2", "--output", "mean"});
  EXPECT_THAT(names_in(result.at("left_out")), Contains("optimizer/state/0/exp_avg"));
  const auto bias = [&](const std::string& path) {
    return open(path).load("head.bias").to_doubles().at(0);
  };
  EXPECT_THAT(keys_of(open("mean")), ElementsAre("head.bias", "head.weight"));
  EXPECT_EQ(bias("mean"), static_cast<float>((bias("run/checkpoint-5/model.safetensors") +
                                              bias("run/checkpoint-10/model.safetensors")) /
                                             2));
}

TEST_F(WholeAnswers, AverageTakesAQuantizedTensorWithItsScale) {
  copy_of("arrays/quantized.pt", "q.pt");
  run({"average", "q.pt", "q.pt", "--output", "mean"});
  EXPECT_EQ(open("mean").tensor("channels").dtype, ckpt::DType::f32);
  run({"diff", "q.pt", "mean"});
}

TEST_F(WholeAnswers, AverageRefusesIntegersWhoseScaleIsATensorOfItsOwn) {
  write_file(dir_ / "q.safetensors",
             safetensors_file(R"({"w_scale": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
                                  "w": {"dtype": "I8", "shape": [2], "data_offsets": [4, 6]}})") +
                 "123456");
  EXPECT_THAT(run({"average", "q.safetensors", "q.safetensors", "--output", "mean"}, 2).err,
              HasSubstr("quantized"));
  EXPECT_FALSE(exists(dir_ / "mean"));
}

TEST_F(WholeAnswers, ConvertWritesNothingForACutModelAndNeverOverwritesAPart) {
  copy_of("folders/trainer_run/checkpoint-5", "s");
  const std::string model = read_file(dir_ / "s/model.safetensors");
  run({"convert", "s", "s/model.safetensors"}, 2);
  EXPECT_EQ(read_file(dir_ / "s/model.safetensors"), model);
  cut_short("s/model.safetensors");
  EXPECT_THAT(run({"convert", "s", "out.safetensors"}, 1).err, HasSubstr("s/model.safetensors"));
  EXPECT_FALSE(exists(dir_ / "out.safetensors"));
}

TEST_F(WholeAnswers, VerifyGoesOnPastEveryKindOfBadFile) {
  for (const char* name : {"f/m-1.pt", "f/m-3.pt", "f/m-5.pt"}) write_floats(name, {{"w", 1}});
  write_file(dir_ / "f/m-2.pt", "");
  cut_short("f/m-3.pt");
  write_file(dir_ / "f/m-4.pt", "<!DOCTYPE html><title>Sign in</title>");
  EXPECT_THAT(
      statuses("f", 1),
      ElementsAre(Pair("f/m-1.pt", "ok"), Pair("f/m-2.pt", "damaged"), Pair("f/m-3.pt", "damaged"),
                  Pair("f/m-4.pt", "unsupported"), Pair("f/m-5.pt", "ok")));
}

TEST_F(WholeAnswers, VerifyChecksEachFileOfEachSaveOfATrainer) {
  copy_of("folders/trainer_run", "run");
  cut_short("run/checkpoint-5/scheduler.pt");
  EXPECT_THAT(statuses("run", 1),
              ElementsAre(Pair("run/checkpoint-10", "ok"), Pair("run/checkpoint-5", "damaged")));
  write_file(dir_ / "run/checkpoint-10/optimizer.pt", "<html>Not found</html>");
  EXPECT_THAT(run({"verify", "run"}, 1).out, HasSubstr("checkpoint-10/optimizer.pt"));
  EXPECT_THAT(statuses("run", 1), Not(Contains(Pair(::testing::_, "ok"))));
}

TEST_F(WholeAnswers, EachCommandThatGoesByAGuessedOrderSaysSo) {
  for (const char* name : {"f/loss_1.72.pt", "f/loss_2.31.pt"}) write_floats(name, {{"w", 1}});
  const std::vector<std::vector<std::string>> lines{
      {"ls", "f"},
      {"show", "f"},
      {"convert", "f", "out.safetensors"},
      {"average", "f", "--last", "1", "--output", "mean"},
      {"watch", "f", "--timeout", "0"}};
  for (const auto& words : lines) EXPECT_THAT(run(words).err, HasSubstr("is a guess")) << words[0];
  EXPECT_EQ(json_of({"ls", "f"}).at(1).at("order_is_guess"), true);
}

TEST_F(WholeAnswers, NamesFromFilesArePrintedEscaped) {
  const std::string odd = "a\x1b[2J\n\xE2\x80\xAE\xC2\x9Bz";
  write_floats(odd + "/model.safetensors", {{odd, 1}}, {{odd + "!", odd}});
  write_file(dir_ / odd / (odd + ".dat"), std::string(3, '\0'));
  write_floats("other.safetensors", {{"w", 1}});
  const std::pair<std::vector<std::string>, int> lines[] = {
      {{"ls", odd}, 0},
      {{"show", odd}, 0},
      {{"show", odd, odd}, 0},
      {{"verify", odd}, 0},
      {{"diff", odd, "other.safetensors"}, 1},
      {{"convert", odd, odd + ".safetensors"}, 0},
      {{"average", odd, odd, "--output", odd + "-mean"}, 0},
      {{"watch", odd, "--timeout", "0"}, 0}};
  for (const auto& [words, exit_code] : lines) {
    const Outcome outcome = run(words, exit_code);
    EXPECT_THAT(outcome.out, HasSubstr("[2J")) << words[0];
    for (const char* raw : {"\x1b", "[2J\n", "\xE2\x80\xAE", "\xC2\x9B"})
      EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr(raw))) << words[0];
  }
}

}  // namespace
}  // namespace cairnn::testing
