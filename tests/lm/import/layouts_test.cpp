// Models that are laid out as public projects lay them out. Each must score as its framework scores
// it, or be refused.

#include <iterator>
#include <sstream>

#include "cairnn/ckpt/reader.h"
#include "migration.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

Words layout_scoring(const std::string& file) {
  return Words{"--model_path", foreign_fixture("pytorch_layouts") / file, "--split", "all"} +
         fixture_corpus();
}

Words suggested_flags(const std::string& file) {
  const Outcome refusal = run_cairnn(Words{"eval"} + layout_scoring(file) + on_one_core());
  EXPECT_EQ(refusal.exit_code, 2) << refusal;
  std::istringstream advice(refusal.err.substr(refusal.err.find("--init_map")));
  return {std::istream_iterator<std::string>(advice), {}};
}

Outcome train_layout(const std::string& file, const TempDir& dir, const Words& flags) {
  return run_well(Words{"train", "--init_model", foreign_fixture("pytorch_layouts") / file,
                        "--output_dir", dir / "run", "--batch_size", "3", "--max_steps", "6"} +
                  fixture_corpus() + on_one_core() + flags);
}

TEST(PyTorchLayouts, TheSuggestedMapAndTheFilesOwnVocabularyGivePyTorchsScore) {
  const auto scores = json_file(foreign_fixture("pytorch_layouts/perplexities.json"));
  ASSERT_EQ(scores.size(), 8U);
  for (const auto& [file, expected] : scores.items()) {
    EXPECT_NEAR(perplexity_of(layout_scoring(file) + suggested_flags(file)), expected.get<double>(),
                1e-4)
        << file;
  }
}

TEST(PyTorchLayouts, AdamsStateComesFromLightningAndFromStackedCells) {
  for (const char* file : {"lightning.ckpt", "cells.pt"}) {
    const TempDir dir;
    const Outcome outcome = train_layout(file, dir, suggested_flags(file));
    EXPECT_THAT(outcome.err, HasSubstr("at step 5")) << file;
    EXPECT_EQ(ckpt::load_variable(dir / "run", "trainer/optimizer/updates").to_doubles().at(0), 6)
        << file;
  }
}

TEST(PyTorchLayouts, WhatTheFileCannotCarryOverIsSaid) {
  const TempDir dir;
  const Outcome outcome = train_layout("tied.pt", dir, suggested_flags("tied.pt"));
  EXPECT_THAT(outcome.err, HasSubstr("trains them apart"));
  EXPECT_THAT(outcome.err, HasSubstr("taking it to be tanh"));
}

TEST(PyTorchLayouts, AModelThatWouldComputeSomethingElseIsRefused) {
  for (const auto& [file, cause] : {std::pair{"layer_norm.pt", "no place for model/norm.bias"},
                                    {"bidirectional.pt", "no bidirectional"}}) {
    expect_bad_input(Words{"eval"} + layout_scoring(file) + on_one_core(), cause);
  }
}

TEST(PyTorchLayouts, AFileThatRecordsReluGetsThatCell) {
  constexpr double kPyTorchs = 23.67534;  // make_pytorch_layouts.py's `relu`, on the same text
  for (const char* file : {"relu_module.pt", "relu_args.pt"}) {
    EXPECT_NEAR(perplexity_of(layout_scoring(file)), kPyTorchs, 1e-4) << file;
  }
}

TEST(PyTorchLayouts, AFurtherLayerCanBeLeftOutWithAWarning) {
  const TempDir dir;
  EXPECT_THAT(train_layout("layer_norm.pt", dir, {}).err, HasSubstr("no place for"));
  const Words scoring = layout_scoring("layer_norm.pt") + suggested_flags("layer_norm.pt");
  EXPECT_THAT(run_well(Words{"eval"} + scoring + on_one_core()).err, HasSubstr("no place for"));
}

class TensorFlowFork : public ::testing::Test {
 protected:
  Words scoring(const std::string& fork) const {
    if (!exists(dir_ / fork)) std::filesystem::copy(forks_ / fork, dir_ / fork);
    write_file(dir_ / "scored.txt",
               read_file(foreign_fixture("pytorch_runs/corpus.txt")).substr(0, 40));
    return {"--init_dir",        dir_ / fork,    "--data_file",
            dir_ / "scored.txt", "--vocab_file", foreign_fixture("pytorch_runs/vocab.json"),
            "--split",           "all"};
  }

  void expect_tensorflows_score(const std::string& fork) const {
    EXPECT_NEAR(perplexity_of(scoring(fork)),
                json_file(forks_ / "perplexities.json")[fork].get<double>(), 1e-4);
  }

  const std::filesystem::path forks_ = foreign_fixture("tensorflow_forks");
  TempDir dir_;
};

TEST_F(TensorFlowFork, TheForgetBiasComesFromTheGraph) {
  expect_tensorflows_score("graph");
  expect_tensorflows_score("lstm_cell");
}

TEST_F(TensorFlowFork, AnUnrecordedForgetBiasIsWarnedOfAndCanBeGiven) {
  EXPECT_THAT(run_well(Words{"eval"} + scoring("no_graph") + on_one_core()).err,
              HasSubstr("does not record its forget bias"));
  write_file(dir_ / "no_graph/result.json", R"({"params": {"forget_bias": 1}})");
  expect_tensorflows_score("no_graph");
}

TEST_F(TensorFlowFork, ACopyInAnotherFormatSaysThatItHasLostTheGraph) {
  Words flags = scoring("graph");
  write_file(dir_ / "graph/result.json", R"({"params": {"model": "lstm"}})");
  const std::string copy = dir_ / "graph/copy.safetensors";
  EXPECT_THAT(run_well({"ckpt", "convert", dir_ / "graph", copy}).err, HasSubstr("forget bias"));
  EXPECT_THAT(run_well(Words{"eval"} + flags + Words{"--model_path", copy} + on_one_core()).err,
              HasSubstr("does not record its forget bias"));
}

TEST_F(TensorFlowFork, OnlyTheStartOfAGraphIsSearchedAndOnlyForAFiniteBias) {
  const Words command = Words{"eval"} + scoring("graph") + on_one_core();
  const std::filesystem::path meta = dir_ / "graph/model-1.meta";
  const std::string graph = read_file(meta), one("\x2a\x04\x00\x00\x80\x3f", 6);
  std::string infinite = graph;
  for (std::size_t at = 0; (at = infinite.find(one)) != std::string::npos;) infinite[at + 5] = 0x7f;
  for (const std::string& contents : {std::string(16 << 20, 'l') + graph, infinite}) {
    write_file(meta, contents);
    EXPECT_THAT(run_well(command).err, HasSubstr("does not record its forget bias"));
  }
  write_file(meta, std::string(15 << 20, 'l') + graph);
  expect_tensorflows_score("graph");
}

TEST_F(TensorFlowFork, ARunWithPeepholesIsContinuedWithoutThemAndAWarning) {
  const Words command = {
      "train",       "--init_dir", forks_ / "peepholes", "--output_dir", dir_ / "new",
      "--max_steps", "2"};
  EXPECT_THAT(run_well(command + fixture_corpus() + with_vocabulary() + on_one_core()).err,
              HasSubstr("w_f_diag"));
}

TEST_F(TensorFlowFork, PeepholesAreRefused) {
  expect_bad_input(Words{"eval"} + scoring("peepholes") + on_one_core(), "w_f_diag");
}

TEST_F(TensorFlowFork, AnotherProgramsBundleIsRefused) {
  expect_bad_input({"sample", "--model_path", foreign_fixture("tensorflow/sharded")},
                   "not a model of tensorflow-char-rnn");
}

}  // namespace
}  // namespace cairnn::testing
