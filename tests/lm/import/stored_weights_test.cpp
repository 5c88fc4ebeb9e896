// Weights that are tied, computed from other tensors, or not finite. Each model must score as
// PyTorch scores it, or be refused with the cause.

#include "cairnn/ckpt/reader.h"
#include "migration.h"

namespace cairnn::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class StoredWeights : public ::testing::Test {
 protected:
  Words model(const std::string& file) const {
    return Words{"--model_path", models_ / file} + with_vocabulary();
  }
  Words eval(const std::string& file) const {
    return Words{"eval"} + model(file) + fixture_corpus() + on_one_core();
  }
  Words train(const std::string& file) const {
    return Words{"train",
                 "--init_model",
                 models_ / file,
                 "--output_dir",
                 dir_ / "run",
                 "--batch_size",
                 "3",
                 "--num_epochs",
                 "1"} +
           with_vocabulary() + fixture_corpus() + on_one_core();
  }
  double pytorchs_score(const std::string& file) const {
    return json_file(models_ / "perplexities.json").at(file);
  }

  const std::filesystem::path models_ = fixture("import/pytorch_weights");
  TempDir dir_;
};

TEST_F(StoredWeights, TiedAndComputedOnesScoreAsInPyTorch) {
  for (const char* file : {"tied.safetensors", "raw_and_masked.pt", "raw_only.pt", "fastai.pt",
                           "pruned.pt", "weight_norm.pt", "parametrized_norm.pt"}) {
    EXPECT_NEAR(perplexity_of(model(file) + fixture_corpus()), pytorchs_score(file), 1e-4) << file;
  }
}

TEST_F(StoredWeights, AMapOfScopesAlsoTakesTheRawWeight) {
  const Words map = {"--init_map", "embedding.=embedding/", "--init_map", "rnn.module.=rnn/",
                     "--init_map", "output.=output/"};
  for (const char* file : {"raw_and_masked.pt", "raw_only.pt", "fastai.pt"}) {
    EXPECT_NEAR(perplexity_of(model(file) + map + fixture_corpus()), pytorchs_score(file), 1e-4)
        << file;
  }
}

TEST_F(StoredWeights, TrainingSaysWhatDoesNotCarryOver) {
  EXPECT_THAT(run_well(train("pruned.pt")).err,
              AllOf(HasSubstr("was pruned"), HasSubstr("Adam starts afresh")));
  EXPECT_THAT(run_well(train("tied.safetensors") + Words{"--overwrite"}).err,
              HasSubstr("trains them apart"));
}

TEST_F(StoredWeights, ThoseThatCannotBeComputedOrPlacedAreNamed) {
  for (const auto& [file, cause] :
       {std::pair{"spectral_norm.pt", "output.weight is computed from output.weight_orig"},
        {"orthogonal.pt", "remove_parametrizations"},
        {"complex_bias.pt", "output.bias cannot be read"},
        {"quantized_output.pt", "is of a quantized module"},
        {"max_norm.pt", "its embedding has a max_norm"},
        {"layers-1-of-2.safetensors", "only one shard of layers-N-of-2.safetensors"},
        {"dictionaries.pt", "no place for norm/bias, norm/weight"}}) {
    expect_bad_input(eval(file), cause);
  }
  run_well(eval("layers-N-of-2.safetensors"));
  EXPECT_THAT(run_well(eval("lone_number.pt")).err, HasSubstr("also holds temperature"));
}

TEST_F(StoredWeights, ASuggestedMapCanBePastedIntoAShell) {
  for (const char* file : {"tied_names.safetensors", "tied_silently.safetensors", "odd_names.pt"}) {
    const std::string error = error_of(eval(file));
    const std::string script = "\"$@\" --json " + error.substr(error.find("--init_map"));
    const Outcome outcome = run_process(Words{"sh", "-c", script, "sh"} + program_argv(eval(file)));
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_NEAR(nlohmann::json::parse(outcome.out).at("ppl").get<double>(), pytorchs_score(file),
                1e-4);
  }
}

TEST_F(StoredWeights, AMapThatFailsIsNeitherSuggestedNorRepeated) {
  const auto explains = AllOf(HasSubstr("differ in hidden size"), Not(HasSubstr("would fit")));
  EXPECT_THAT(error_of(eval("narrowing.pt")), explains);
  const Words map = {"--init_map",    "low.=rnn/l0/", "--init_map",
                     "high.=rnn/l1/", "--init_map",   "fc.=output/"};
  EXPECT_THAT(error_of(eval("narrowing.pt") + map),
              AllOf(explains, HasSubstr("would have to be [16, 4]"), Not(HasSubstr("=rnn/l1/"))));
}

TEST_F(StoredWeights, AFlagThatTakesNoMapSaysWhereOneApplies) {
  std::filesystem::create_directory(dir_ / "saved");
  std::filesystem::copy(models_ / "odd_names.pt", dir_ / "saved");
  const Words command = Words{"train", "--output_dir", dir_ / "run"} + fixture_corpus();
  expect_bad_input(command + Words{"--init_dir", dir_ / "saved"}, "give this as --init_model");
  expect_bad_input(command + Words{"--best_model", dir_ / "saved", "--best_valid_ppl", "9"},
                   "cairnn export");
}

TEST_F(StoredWeights, EveryCommandNamesNonFiniteOnesAndWritesNothing) {
  for (const Words& command :
       {eval("nan.pt"), train("nan.pt"), Words{"sample"} + model("nan.pt") + on_one_core(),
        Words{"export", "--output", dir_ / "out"} + model("nan.pt")}) {
    EXPECT_THAT(error_of(command, 1),
                AllOf(HasSubstr("output.bias (1 of 22 values, such as NaN)"),
                      HasSubstr("rnn.weight_ih_l0 (6 of 36 values, such as -inf)")));
  }
  EXPECT_TRUE(std::filesystem::is_empty(dir_.path()));
  EXPECT_THAT(error_of(eval("overflow.pt"), 1),
              AllOf(HasSubstr("embedding.weight"), HasSubstr("overflows F32")));
}

TEST_F(StoredWeights, ANonFiniteMomentStopsOnlyWhatNeedsIt) {
  run_well(eval("infinite_moment.pt"));
  EXPECT_THAT(error_of(train("infinite_moment.pt"), 1),
              AllOf(HasSubstr("state/0/exp_avg_sq"), HasSubstr("--weights_only")));
  run_well(train("infinite_moment.pt") + Words{"--weights_only"});
}

}  // namespace
}  // namespace cairnn::testing
