// The save folders of char-rnn-tensorflow, and vocabularies in pickles.

#include "cairnn/ckpt/reader.h"
#include "migration.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

class SaveFolder : public ::testing::Test {
 protected:
  SaveFolder() {
    write_file(dir_ / "scored.txt",
               read_file(foreign_fixture("pytorch_runs/corpus.txt")).substr(0, 40));
  }

  Words scoring(const std::filesystem::path& folder) const {
    return {"--init_dir", folder, "--data_file", dir_ / "scored.txt"};
  }

  const std::filesystem::path folders_ = fixture("import/save_folders");
  const nlohmann::json expected_ = json_file(folders_ / "expected.json");
  const double lstm_score_ = expected_.at("lstm").at("perplexity");
  TempDir dir_;
};

TEST_F(SaveFolder, ScoresAsInTensorFlowWithEachCellAndVersion) {
  ASSERT_EQ(expected_.size(), 6U);
  for (const auto& [name, results] : expected_.items()) {
    EXPECT_NEAR(perplexity_of(scoring(folders_ / name)), results.at("perplexity").get<double>(),
                1e-4)
        << name;
  }
}

TEST_F(SaveFolder, TrainingGoesOnWithItsFlagsAndTensorFlowsNextUpdate) {
  for (const char* name : {"lstm", "old_gru", "rnn"}) {
    run_well(Words{"train", "--init_dir", folders_ / name, "--output_dir", dir_ / name,
                   "--max_steps", "3", "--data_file", foreign_fixture("pytorch_runs/corpus.txt")} +
             on_one_core());
    EXPECT_THAT(
        ckpt::load_variable(dir_ / name, "embedding/weight").to_doubles(),
        ::testing::Pointwise(::testing::DoubleNear(1e-5),
                             expected_[name]["updated_embedding"].get<std::vector<double>>()))
        << name;
  }
}

TEST_F(SaveFolder, ContinuingInPlaceKeepsItsFilesAndResumes) {
  std::filesystem::copy(folders_ / "lstm", dir_ / "save");
  const Words command =
      Words{"train", "--init_dir", dir_ / "save"} + fixture_corpus() + on_one_core();
  run_well(command + Words{"--max_steps", "3"});
  EXPECT_THAT(run_well(command + Words{"--max_steps", "4"}).err, HasSubstr("model-3 at step 3"));
  for (const auto& entry : std::filesystem::directory_iterator(folders_ / "lstm")) {
    EXPECT_EQ(read_file(dir_ / "save" / entry.path().filename()), read_file(entry.path()));
  }
}

TEST_F(SaveFolder, AnExportKeepsTheForgetBias) {
  run_well({"export", "--init_dir", folders_ / "lstm", "--output", dir_ / "out"});
  EXPECT_NEAR(perplexity_of(scoring(dir_ / "out") + Words{"--newlines", "keep"}), lstm_score_,
              1e-4);
}

TEST_F(SaveFolder, NeedsItsVocabularyButNotItsFlags) {
  std::filesystem::copy(folders_ / "lstm", dir_ / "save");
  const Words command = Words{"eval"} + scoring(dir_ / "save") + on_one_core();
  std::filesystem::resize_file(dir_ / "save/config.pkl", 50);
  EXPECT_THAT(run_well(command).err, HasSubstr("config.pkl"));
  std::filesystem::remove(dir_ / "save/config.pkl");
  EXPECT_NEAR(perplexity_of(scoring(dir_ / "save")), lstm_score_, 1e-4);
  std::filesystem::remove(dir_ / "save/chars_vocab.pkl");
  expect_bad_input(command, "has no chars_vocab.pkl");
}

TEST_F(SaveFolder, OneThatWouldComputeSomethingElseIsRefused) {
  expect_bad_input(Words{"eval"} + scoring(folders_ / "nas"), "nas cells");
  expect_bad_input(Words{"eval"} + scoring(folders_ / "one_cell_twice"),
                   "config.pkl has num_layers 2 where the weights have 1");
}

Words with_pickled_vocabulary(const std::filesystem::path& file) {
  return {"--model_path", foreign_fixture("pytorch_runs/lstm"), "--vocab_file",
          fixture("import/vocabularies") / file};
}

double pytorchs_lstm_score() {
  return json_file(foreign_fixture("pytorch_runs/perplexities.json")).at("lstm");
}

TEST(PickledVocabulary, EachUsualFormNumbersTheCharactersAsTheJsonDoes) {
  for (const std::string form : {"list", "tuple", "string", "to_ids", "from_ids", "pair",
                                 "unordered_list_and_ids", "named", "object"}) {
    EXPECT_NEAR(perplexity_of(with_pickled_vocabulary(form + ".pkl") + fixture_corpus()),
                pytorchs_lstm_score(), 1e-4)
        << form;
  }
}

TEST(PickledVocabulary, TorchSaveMayHaveWrittenIt) {
  EXPECT_NEAR(perplexity_of(with_pickled_vocabulary("named.pt") + fixture_corpus()),
              pytorchs_lstm_score(), 1e-4);
}

TEST(PickledVocabulary, Python2sUndecodedCharactersMakeAModelOfBytes) {
  const TempDir dir;
  std::string latin1 = read_file(foreign_fixture("pytorch_runs/corpus.txt"));
  for (std::size_t at = 0; (at = latin1.find("é")) != std::string::npos;) {
    latin1.replace(at, 2, "\xe9");
  }
  write_file(dir / "latin1.txt", latin1);
  EXPECT_NEAR(perplexity_of(with_pickled_vocabulary("python2_bytes.pickle") +
                            Words{"--data_file", dir / "latin1.txt"}),
              pytorchs_lstm_score(), 1e-4);
}

TEST(PickledVocabulary, ANewRunTakesItsNumbering) {
  const TempDir dir;
  run_well(Words{"train", "--vocab_file", fixture("import/vocabularies/pair.pkl"), "--output_dir",
                 dir / "run", "--hidden_size", "4", "--batch_size", "3", "--max_steps", "1"} +
           fixture_corpus() + on_one_core());
  EXPECT_EQ(json_file(dir / "run/vocab.json"),
            json_file(foreign_fixture("pytorch_runs/vocab.json")));
}

TEST(PickledVocabulary, AnUnusableOneIsRefusedWithTheCause) {
  for (const auto& [file, cause] : {std::pair{"bad/words.pkl", "\"<pad>\" is not one character"},
                                    {"bad/two.pkl", "in several ways"},
                                    {"bad/from_one.pkl", "is not from 0 to 21"},
                                    {"bad/set2.pkl", "holds a set"},
                                    {"bad/set4.pkl", "holds a set"},
                                    {"bad/numbers.pkl", "no vocabulary in it"},
                                    {"bad/surrogate.pkl", "not a whole character"}}) {
    expect_bad_input(Words{"sample"} + with_pickled_vocabulary(file), cause);
  }
}

TEST(PickledVocabulary, AFailedDownloadIsNamedAsThat) {
  const TempDir dir;
  for (const char* contents : {"", "<html>Not found</html>"}) {
    write_file(dir / "vocab.pkl", contents);
    expect_bad_input(Words{"sample"} + with_pickled_vocabulary(dir / "vocab.pkl"), "is no pickle");
  }
}

TEST(PickledVocabulary, ACorpusBesideItIsPassedOverButTheSearchHasALimit) {
  const TempDir dir;
  const std::string list = read_file(fixture("import/vocabularies/list.pkl"));
  // In protocol 0, a tuple of the list and these strings.
  const auto with_strings = [&](int count, std::size_t length) {
    std::string pickle = "(" + list.substr(0, list.size() - 1);
    for (int i = 0; i < count; ++i) pickle += "V" + std::string(length, 'a') + "\n";
    write_file(dir / "data.pkl", pickle + "t.");
    return with_pickled_vocabulary(dir / "data.pkl") + fixture_corpus();
  };
  EXPECT_NEAR(perplexity_of(with_strings(1, 5'000'000)), pytorchs_lstm_score(), 1e-4);
  expect_bad_input(Words{"eval"} + with_strings(10'000, 2), "data.pkl has over 10000 lists");
}

}  // namespace
}  // namespace cairnn::testing
