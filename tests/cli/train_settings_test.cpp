#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cairnn/text/json_text.h"
#include "cli/command.h"
#include "cli/flags/setting_flags.h"
#include "settings/rules.h"
#include "settings/saved_settings.h"
#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::cli {
namespace {

using namespace lm;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Settings settings_for(std::vector<std::string> words, const std::string& config = "",
                      const std::string& saved = "", std::vector<std::string>* notices = nullptr) {
  set_option_spelling([](std::string_view name) { return "--" + std::string(name); });
  const testing::TempDir dir;
  if (!config.empty()) {
    testing::write_file(dir / "config.json", config);
    words.insert(words.end(), {"--config", dir / "config.json"});
  }
  const Settings asked = read_settings({train_command().flags, words});
  if (saved.empty()) return resolve_settings(asked, nullptr, notices);
  const Settings run = read_saved_settings(nlohmann::json::parse(saved), "param.json");
  return resolve_settings(asked, &run, notices);
}

std::string settings_refusal(const std::vector<std::string>& words,
                             const std::string& config = "") {
  return testing::input_refusal([&] { settings_for(words, config); });
}

TEST(TrainSettings, DefaultsAreThoseOfTensorflowCharRnn) {
  const Settings theirs = settings_for({"--data_file=data/tiny_shakespeare.txt",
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
  EXPECT_EQ(describe_changes(diff_settings(Settings(), theirs)), "");
  EXPECT_FALSE(theirs.best_valid_ppl.given());
}

TEST(TrainSettings, TheCommandLineOutranksTheConfigWhichOutranksTheRun) {
  const Settings settings =
      settings_for({"--batch_size=1", "--init_model=m", "--init_map=a,b=c"},
                   R"({"batch_size": 2, "num-epochs": 2, "init_map": ["x=y"]})",
                   R"({"batch_size": 3, "num_epochs": 3, "n_save": 3, "threads": 3, "later": 1})");
  EXPECT_EQ(*settings.batch_size, 1);
  EXPECT_EQ(*settings.num_epochs, 2);
  EXPECT_EQ(*settings.n_save, 3);
  EXPECT_EQ(*settings.threads, 0);
  EXPECT_THAT(*settings.init_map, ElementsAre(std::pair<std::string, std::string>("a,b", "c")));
  EXPECT_EQ(nlohmann::json::parse(settings.to_json()),
            nlohmann::json({{"batch_size", 1}, {"num_epochs", 2}}));
  EXPECT_TRUE(settings.init_map.given() && settings.init_model.given());
}

TEST(TrainSettings, ParamJsonWorksAsAConfig) {
  const Settings first =
      settings_for({"--model=gru", "--learning_rate=0.30000000000000004", "--test",
                    "--seed=9007199254740993", "--data_file=é \"x\".txt", "--decay_rate=0.5"});
  const Settings second = settings_for({}, file_text(settings_json(first, 65)));
  EXPECT_EQ(*second.learning_rate, 0.1 + 0.2);
  EXPECT_EQ(*second.seed, 9007199254740993);
  EXPECT_THAT(diff_settings(first, second), IsEmpty());
}

TEST(TrainSettings, AResultJsonFromPythonGivesItsParamsAndEncoding) {
  const Settings settings =
      read_saved_settings(text::parse_json(
                              R"({"best_valid_ppl": Infinity, "test_ppl": NaN, "encoding": "GBK",
          "params": {"hidden_size": 8, "vocab_size": 58, "data_file": "NaN \" NaN"}})",
                              "result.json"),
                          "result.json");
  EXPECT_EQ(*settings.hidden_size, 8);
  EXPECT_EQ(*settings.encoding, "gbk");
  EXPECT_EQ(*settings.data_file, "NaN \" NaN");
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
  EXPECT_EQ(settings_for({"--decay_rate=0.9"}).text("lr_schedule"), "epoch");
  std::vector<std::string> notices;
  settings_for({"--decay_rate=0.9"}, "", "", &notices);
  EXPECT_THAT(notices, ElementsAre(HasSubstr("epoch")));
  EXPECT_EQ(settings_for({"--decay_rate=0.9", "--lr_schedule=constant"}).text("lr_schedule"),
            "constant");
  EXPECT_EQ(
      settings_for({"--decay_rate=0.9"}, "", R"({"lr_schedule": "plateau"})").text("lr_schedule"),
      "plateau");
  EXPECT_EQ(settings_for({}, "", file_text(settings_json({}, 65))).text("lr_schedule"), "constant");
}

TEST(TrainSettings, RawBytesKeepTheirLineEndsUnlessToldOtherwise) {
  EXPECT_EQ(settings_for({"--encoding=bytes"}).text("newlines"), "keep");
  EXPECT_EQ(settings_for({"--encoding=bytes", "--newlines=lf"}).text("newlines"), "lf");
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
