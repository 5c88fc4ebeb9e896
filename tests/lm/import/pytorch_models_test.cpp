#include "cairnn/ckpt/reader.h"
#include "migration.h"

namespace cairnn::testing {
namespace {

std::filesystem::path pytorch_run(const std::string& name) {
  return foreign_fixture("pytorch_runs") / name;
}

/// The GRU's modules have other names and another order; the RNN was saved from DataParallel.
Words map_for(const std::string& cell) {
  if (cell == "rnn") return {"--init_map", "module.=/"};
  if (cell == "lstm") return {};
  return {"--init_map", "encoder.=embedding/", "--init_map",
          "gru.=rnn/",  "--init_map",          "decoder.=output/"};
}

Words train_from(const std::string& cell, const TempDir& dir) {
  return Words{"train",
               "--init_model",
               pytorch_run(cell),
               "--output_dir",
               dir / "run",
               "--batch_size",
               "3",
               "--num_unrollings",
               "5"} +
         fixture_corpus() + with_vocabulary() + on_one_core();
}

class PyTorchModel : public ::testing::TestWithParam<std::string> {
 protected:
  TempDir dir_;
};

TEST_P(PyTorchModel, TrainingGoesOnFromItsStepWithPyTorchsNextUpdate) {
  run_well(train_from(GetParam(), dir_) + map_for(GetParam()) + Words{"--max_steps", "13"});
  const auto ours = ckpt::Reader::open(dir_ / "run");
  const auto theirs = ckpt::Reader::open(pytorch_run(GetParam() + "_after_update.safetensors"));
  EXPECT_EQ(ours.step(), 13);
  EXPECT_GE(theirs.tensors().size(), 10U);
  for (const ckpt::TensorInfo& tensor : theirs.tensors()) {
    std::string path = tensor.key;
    path[path.find('.')] = '/';
    EXPECT_THAT(
        ours.load(path).to_doubles(),
        ::testing::Pointwise(::testing::DoubleNear(1e-5), theirs.load(tensor.key).to_doubles()))
        << path;
  }
}

TEST_P(PyTorchModel, AnExportHasStockNamesAndPyTorchsScore) {
  run_well(Words{"export", "--model_path", pytorch_run(GetParam()), "--to", "pytorch", "--output",
                 dir_ / "out"} +
           with_vocabulary() + map_for(GetParam()));
  EXPECT_EQ(ckpt::list_variables(dir_ / "out/model.safetensors"),
            ckpt::list_variables(pytorch_run(GetParam() + "_after_update.safetensors")));
  EXPECT_EQ(json_file(dir_ / "out/vocab.json"), json_file(pytorch_run("vocab.json")));
  EXPECT_EQ(json_file(dir_ / "out/config.json")["model"], GetParam());
  EXPECT_NEAR(perplexity_of(Words{"--init_dir", dir_ / "out", "--split", "all"} + fixture_corpus()),
              json_file(pytorch_run("perplexities.json"))[GetParam()].get<double>(), 1e-4);
}

INSTANTIATE_TEST_SUITE_P(EachCell, PyTorchModel, ::testing::Values("lstm", "gru", "rnn"),
                         [](const auto& cell) { return cell.param; });

TEST(PyTorchImport, SuggestsTheMapWhenNamesDoNotMatch) {
  const TempDir dir;
  for (const char* cell : {"rnn", "gru"}) {
    std::string flags;
    for (const std::string& word : map_for(cell)) flags += " " + word;
    expect_bad_input(train_from(cell, dir), flags);
  }
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(PyTorchImport, RefusesAMapThatCannotHold) {
  const TempDir dir;
  for (const auto& [line, message] : {std::pair{"lstm.=rnn/", "has no such name"},
                                      {"gru.=cells/", "the model has no such name"},
                                      {"decoder.=output/weight", "maps only to a scope"},
                                      {"decoder.bias=rnn/bias_ih_l0", "would have to be [12]"}}) {
    expect_bad_input(train_from("gru", dir) + Words{"--init_map", line}, message);
  }
}

TEST(PyTorchImport, AMapOfSomeScopesLeavesTheRestToBeInitialised) {
  const TempDir dir;
  const Outcome outcome =
      run_well(train_from("gru", dir) + Words{"--init_map", "model1/gru.=rnn/", "--weights_only",
                                              "--learning_rate", "1e-9", "--max_steps", "1"});
  EXPECT_THAT(outcome.err, ::testing::HasSubstr("embedding/weight, output/weight, output/bias"));
  const auto ours = ckpt::Reader::open(dir / "run");
  const auto theirs = ckpt::Reader::open(pytorch_run("gru"));
  const auto near = [&](const char* key) {
    return ::testing::Pointwise(::testing::DoubleNear(1e-6), theirs.load(key).to_doubles());
  };
  EXPECT_EQ(ours.step(), 1);
  EXPECT_THAT(ours.load("rnn/weight_hh_l1").to_doubles(), near("model1/gru.weight_hh_l1"));
  EXPECT_THAT(ours.load("output/weight").to_doubles(),
              ::testing::Not(near("model1/decoder.weight")));
}

TEST(PyTorchImport, AsksForAVocabularyOfTheModelsSize) {
  const TempDir dir;
  const Words sample = {"sample", "--model_path", pytorch_run("lstm")};
  expect_bad_input(sample, "--vocab_file");
  write_file(dir / "short.json", R"(["a", "b"])");
  expect_bad_input(sample + Words{"--vocab_file", dir / "short.json"}, "its vocabulary has 2");
}

TEST(PyTorchExport, ReplacesAnEarlierExportButNoOtherFile) {
  const TempDir dir;
  const Words command =
      Words{"export", "--model_path", pytorch_run("lstm"), "--output", dir.path()} +
      with_vocabulary();
  write_file(dir / "vocab.json", "mine");
  expect_bad_input(command, "not from an export");
  EXPECT_EQ(read_file(dir / "vocab.json"), "mine");
  std::filesystem::remove(dir / "vocab.json");
  run_well(command);
  run_well(command);
}

}  // namespace
}  // namespace cairnn::testing
