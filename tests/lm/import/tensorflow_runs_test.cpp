#include <map>

#include "cairnn/ckpt/reader.h"
#include "migration.h"

namespace cairnn::testing {
namespace {

namespace fs = std::filesystem;

std::map<fs::path, std::string> files_under(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path()] = read_file(entry.path());
  }
  return files;
}

/// A copy of a run whose corpus is in cp1252, with CRLF line ends.
class TensorFlowRun : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { fs::copy(fixtures_ / GetParam(), run_, fs::copy_options::recursive); }

  void expect_perplexity(const Words& model, const char* of) const {
    EXPECT_NEAR(
        perplexity_of(model + Words{"--data_file", fixtures_ / "scored.txt", "--split", "all"}),
        json_file(fixtures_ / "perplexities.json")[GetParam()][of].get<double>(), 1e-4);
  }

  Words train() const {
    return Words{"train", "--data_file", fixtures_ / "corpus.txt"} + on_one_core();
  }

  const fs::path fixtures_ = foreign_fixture("tensorflow_runs");
  TempDir dir_;
  const fs::path run_ = dir_ / "run";
};

TEST_P(TensorFlowRun, ScoresAsInTensorFlow) {
  expect_perplexity({"--init_dir", run_}, "best");
  expect_perplexity({"--model_path", run_ / "save_model/model-12"}, "latest");
}

TEST_P(TensorFlowRun, ContinuesWithAdamsStateAndKeepsTheOriginals) {
  const auto originals = files_under(run_);
  run_well(train() + Words{"--init_dir", run_, "--max_steps", "13", "--max_to_keep", "1"});
  expect_perplexity({"--model_path", run_ / "save_model/model-13"}, "updated");
  run_well(train() + Words{"--init_dir", run_, "--max_steps", "70", "--max_to_keep", "1"});
  for (const auto& [path, contents] : originals) {
    const fs::path kept = path.string() + ".orig";
    const bool is_checkpoint = path.filename().string().starts_with("model-");
    EXPECT_EQ(read_file(!is_checkpoint && exists(kept) ? kept : path), contents) << path;
  }
  expect_perplexity({"--model_path", run_ / "best_model/model-6.index"}, "best");
}

INSTANTIATE_TEST_SUITE_P(EachCell, TensorFlowRun, ::testing::Values("lstm", "gru", "rnn"),
                         [](const auto& cell) { return cell.param; });

class TensorFlowGruRun : public TensorFlowRun {};
INSTANTIATE_TEST_SUITE_P(One, TensorFlowGruRun, ::testing::Values("gru"));

TEST_P(TensorFlowGruRun, ContinuingIntoAnotherFolderLeavesItUntouched) {
  const auto originals = files_under(run_);
  run_well(train() + Words{"--init_dir", run_, "--output_dir", dir_ / "new", "--max_steps", "13"});
  EXPECT_EQ(files_under(run_), originals);
  expect_perplexity({"--model_path", dir_ / "new/save_model/model-13"}, "updated");
}

TEST_P(TensorFlowGruRun, ItsBestIsStillListedOnceItIsContinued) {
  run_well(train() + Words{"--init_dir", run_, "--max_steps", "13"});
  std::vector<std::string> best;
  for (const auto& row : nlohmann::json::parse(run_well({"ckpt", "ls", run_, "--json"}).out)) {
    if (row.at("best") && row.at("step") == 6 && !row.at("metric").is_null())
      best.push_back(row.at("path"));
  }
  EXPECT_EQ(best, std::vector<std::string>{run_ / "best_model/model-6"});
}

TEST_P(TensorFlowGruRun, WorksWithOnlyABestModelAndNoStateFile) {
  fs::remove_all(run_ / "save_model");
  fs::remove(run_ / "best_model/checkpoint");
  expect_perplexity({"--init_dir", run_}, "best");
  run_well(train() + Words{"--init_dir", run_, "--max_steps", "7"});
  EXPECT_EQ(ckpt::Reader::open(run_).step(), 7);
}

TEST_P(TensorFlowGruRun, ItsBestModelIsTheOneThatItsResultNames) {
  for (const char* part : {".index", ".data-00000-of-00001"}) {
    fs::copy(run_ / "save_model/model-12" += part, run_ / "best_model");
  }
  fs::remove(run_ / "best_model/checkpoint");
  expect_perplexity({"--init_dir", run_}, "best");
}

TEST_P(TensorFlowGruRun, ItsPrefixStartsANewRun) {
  run_well(train() + Words{"--init_model", run_ / "save_model/model-12", "--output_dir",
                           dir_ / "new", "--encoding", "cp1252", "--newlines", "keep",
                           "--batch_size", "3", "--num_unrollings", "5", "--learning_rate", "0.03",
                           "--max_steps", "13"});
  expect_perplexity({"--model_path", dir_ / "new/save_model/model-13"}, "updated");
}

TEST_P(TensorFlowGruRun, WorksAfterConversionToSafetensors) {
  run_well({"ckpt", "convert", run_, dir_ / "latest.safetensors"});
  expect_perplexity({"--init_dir", run_, "--model_path", dir_ / "latest.safetensors"}, "latest");
}

TEST_P(TensorFlowGruRun, CannotBeExportedToPyTorch) {
  expect_bad_input({"export", "--init_dir", run_, "--to", "pytorch", "--output", dir_ / "out"},
                   "reset gate");
  EXPECT_FALSE(exists(dir_ / "out"));
}

class PublishedRuns : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto found = external_data("tf_runs");
    if (!found) GTEST_SKIP() << "the third-party test data is absent";
    runs_ = *found;
    corpus_ = runs_.parent_path() / "tiny_shakespeare.txt";
  }

  fs::path runs_, corpus_;
};

TEST_F(PublishedRuns, TheShakespeareModelScoresAndSamplesAsItDid) {
  const fs::path run = runs_ / "pretrained_shakespeare";
  EXPECT_NEAR(perplexity_of({"--init_dir", run, "--data_file", corpus_, "--split", "test"}),
              5.30893, 1e-4);
  const Words sample = Words{"sample", "--init_dir", run} + on_one_core();
  EXPECT_EQ(run_well(sample + Words{"--max_prob", "--length", "120"}).out,
            read_file(runs_ / "pretrained_shakespeare.greedy.txt"));
  const Words evaluate = {"--evaluate", "--example_text", "To be, or not to be", "--json"};
  EXPECT_NEAR(nlohmann::json::parse(run_well(sample + evaluate).out).at("ppl").get<double>(),
              6.54441, 1e-4);
}

TEST_F(PublishedRuns, TheOtherCellsScoreAsTheyDid) {
  const TempDir dir;
  write_file(dir / "start.txt", read_file(corpus_).substr(0, 60'000));
  for (const auto& [run, expected] : {std::pair{"gru_run", 9.97001}, {"rnn_run", 11.15990}}) {
    EXPECT_NEAR(perplexity_of({"--init_dir", runs_ / run, "--data_file", dir / "start.txt",
                               "--split", "test"}),
                expected, 1e-4);
  }
}

TEST_F(PublishedRuns, ARunOf2016IsRefusedByTheNameOfItsFormat) {
  expect_bad_input({"sample", "--init_dir", runs_ / "v1_format_2016"}, "V1 format");
}

}  // namespace
}  // namespace cairnn::testing
