#include "cli/train_settings.h"

#include <gmock/gmock.h>

#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::cli {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TrainSettings settings_for(std::vector<std::string> words, const std::string& config = "",
                           const std::string& saved = "") {
  const testing::TempDir dir;
  if (!config.empty()) {
    testing::write_file(dir / "config.json", config);
    words.insert(words.end(), {"--config", dir / "config.json"});
  }
  const TrainSettings asked = read_settings({train_flags(), words});
  if (saved.empty()) return resolve_settings(asked);
  const TrainSettings run = parse_saved_settings(saved, "param.json");
  return resolve_settings(asked, &run);
}

std::string settings_refusal(const std::vector<std::string>& words,
                             const std::string& config = "") {
  return testing::input_refusal([&] { settings_for(words, config); });
}

TEST(TrainSettings, DefaultsAreThoseOfTensorflowCharRnn) {
  const TrainSettings theirs = settings_for({"--data_file=data/tiny_shakespeare.txt",
                                             "--encoding=utf-8",
                                             "--output_dir=output",
                                             "--n_save=1",
                                             "--max_to_keep=5",
                                             "--hidden_size=128",
                                             "--embedding_size=0",
                                             "--num_layers=2",
                                             "--num_unrollings=10",
                                             "--model=lstm",
                                             "--num_epochs=50",
                                             "--batch_size=20",
                                             "--train_frac=0.9",
                                             "--valid_frac=0.05",
                                             "--dropout=0.0",
                                             "--input_dropout=0.0",
                                             "--max_grad_norm=5.",
                                             "--learning_rate=2e-3",
                                             "--progress_freq=100",
                                             "--verbose=0",
                                             "--init_model=",
                                             "--best_model=",
                                             "--best_valid_ppl=inf",
                                             "--init_dir="});
  EXPECT_EQ(describe_changes(diff_settings(TrainSettings(), theirs)), "");
  EXPECT_FALSE(theirs.best_valid_ppl);
}

TEST(TrainSettings, TheCommandLineOutranksTheConfigWhichOutranksTheRun) {
  const TrainSettings settings =
      settings_for({"--batch_size=1", "--init_model=m", "--init_map=a,b=c"},
                   R"({"batch_size": 2, "num-epochs": 2, "init_map": ["x=y"]})",
                   R"({"batch_size": 3, "num_epochs": 3, "n_save": 3, "threads": 3, "later": 1})");
  EXPECT_EQ(settings.batch_size, 1);
  EXPECT_EQ(settings.num_epochs, 2);
  EXPECT_EQ(settings.n_save, 3);
  EXPECT_EQ(settings.threads, 0);
  EXPECT_THAT(settings.init_map, ElementsAre("a,b=c"));
  EXPECT_THAT(settings.given_names,
              ElementsAre("batch_size", "init_map", "init_model", "num_epochs"));
}

TEST(TrainSettings, ParamJsonWorksAsAConfig) {
  const TrainSettings first =
      settings_for({"--model=gru", "--learning_rate=0.30000000000000004", "--test",
                    "--seed=9007199254740993", "--data_file=é \"x\".txt", "--decay_rate=0.5"});
  const TrainSettings second = settings_for({}, settings_text(first, 65));
  EXPECT_EQ(second.learning_rate, 0.1 + 0.2);
  EXPECT_EQ(second.seed, 9007199254740993);
  EXPECT_THAT(diff_settings(first, second), IsEmpty());
}

TEST(TrainSettings, AResultJsonFromPythonGivesItsParamsAndEncoding) {
  const TrainSettings settings = parse_saved_settings(
      R"({"best_valid_ppl": Infinity, "test_ppl": NaN, "encoding": "GBK",
          "params": {"hidden_size": 8, "vocab_size": 58, "data_file": "NaN \" NaN"}})",
      "result.json");
  EXPECT_EQ(settings.hidden_size, 8);
  EXPECT_EQ(settings.encoding, "gbk");
  EXPECT_EQ(settings.data_file, "NaN \" NaN");
}

TEST(TrainSettings, ChangesSayWhetherARunAllowsThem) {
  const std::vector<SettingChange> changes = diff_settings(
      {}, settings_for({"--data_file=b", "--hidden_size=64", "--dropout=0.5", "--max_steps=3"}));
  EXPECT_THAT(changes, ElementsAre(Field(&SettingChange::scope, SettingScope::corpus),
                                   Field(&SettingChange::scope, SettingScope::fixed),
                                   Field(&SettingChange::scope, SettingScope::free)));
  EXPECT_THAT(describe_changes(changes), HasSubstr("--hidden_size 128 -> 64, --dropout 0 -> 0.5"));
}

TEST(TrainSettings, DecayRateAloneSelectsTheEpochSchedule) {
  EXPECT_EQ(settings_for({"--decay_rate=0.9"}).lr_schedule, "epoch");
  EXPECT_THAT(settings_for({"--decay_rate=0.9"}).notices, ElementsAre(HasSubstr("epoch")));
  EXPECT_EQ(settings_for({"--decay_rate=0.9", "--lr_schedule=constant"}).lr_schedule, "constant");
  EXPECT_EQ(settings_for({"--decay_rate=0.9"}, "", R"({"lr_schedule": "plateau"})").lr_schedule,
            "plateau");
  EXPECT_EQ(settings_for({}, "", settings_text({}, 65)).lr_schedule, "constant");
}

TEST(TrainSettings, RawBytesKeepTheirLineEndsUnlessToldOtherwise) {
  EXPECT_EQ(settings_for({"--encoding=bytes"}).newlines, "keep");
  EXPECT_EQ(settings_for({"--encoding=bytes", "--newlines=lf"}).newlines, "lf");
}

TEST(TrainSettings, BadValuesAreRefusedByTheirFlag) {
  for (const std::string word : {"--hidden_size=0",
                                 "--hidden_size=1000000000",
                                 "--num_layers=-1",
                                 "--batch_size=0",
                                 "--num_unrollings=99999999999999999999",
                                 "--num_epochs=0",
                                 "--dropout=1",
                                 "--train_frac=0",
                                 "--train_frac=0.96",
                                 "--valid_frac=-0.1",
                                 "--learning_rate=nan",
                                 "--max_grad_norm=0",
                                 "--model=transformer",
                                 "--device=gpu",
                                 "--device=cuda:x",
                                 "--encoding=klingon",
                                 "--init_map=a",
                                 "--init_map=a=b",
                                 "--output_dir=",
                                 "--n_save=0",
                                 "--weights_only"}) {
    EXPECT_THAT(settings_refusal({word}), HasSubstr(word.substr(0, word.find('='))));
  }
  EXPECT_EQ(settings_refusal({"--train_frac=0.95"}), "(accepted)");
}

TEST(TrainSettings, AModelThatNoHostCouldHoldIsRefused) {
  EXPECT_THAT(settings_refusal({"--hidden_size=65536", "--num_layers=1000"}),
              AllOf(HasSubstr("GiB"), HasSubstr("--hidden_size")));
}

TEST(TrainSettings, ABadConfigIsRefusedByItsNameAndKey) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"hiden_size": 1})", R"(did you mean "hidden_size")"},
      {R"({"hidden_size": 1.5})", "whole number"},
      {R"({"hidden_size": [1]})", "single value"},
      {"[1]", "JSON object"},
      {"{\n\"a\" 1}", "line 2"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(settings_refusal({}, bad.first),
                AllOf(HasSubstr("config.json"), HasSubstr(bad.second)));
  }
}

}  // namespace
}  // namespace cairnn::cli
