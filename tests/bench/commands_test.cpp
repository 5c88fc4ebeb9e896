#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support.h"
#include "support/process.h"

namespace cairnn::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class BenchCommands : public ::testing::Test {
 protected:
  Outcome run(std::vector<std::string> words) const {
    words.insert(words.begin(), "bench");
    words.emplace_back("--device=cpu");
    Outcome outcome = run_cairnn(words, {.folder = dir_.path()});
    EXPECT_TRUE(std::filesystem::is_empty(dir_.path()));
    return outcome;
  }

  Outcome train(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {"train", "--hidden_size=8", "--batch_size=3", "--seconds=0"});
    return run(flags);
  }

  static nlohmann::json parsed(const Outcome& outcome) {
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return nlohmann::json::parse(outcome.out);
  }

  void expect_version_and_file_system(const nlohmann::json& report) const {
    EXPECT_EQ("cairnn " + report.at("version").get<std::string>() + "\n",
              run_cairnn({"--version"}).out);
    const Outcome df = run_process({"df", "--output=fstype", dir_.path()});
    EXPECT_THAT(df.out,
                ::testing::EndsWith("\n" + report.at("file_system").get<std::string>() + "\n"));
  }

  TempDir dir_;
};

TEST_F(BenchCommands, TrainGivesEachOverheadAnIntervalAroundIt) {
  const auto report = parsed(train({"--save_every=2", "--json"}));
  expect_version_and_file_system(report);
  EXPECT_EQ(report.at("baseline"), "none");
  EXPECT_EQ(report.at("pairs"), 6);
  EXPECT_EQ(report.at("block_steps"), 4);
  EXPECT_GT(report.at("checkpoint_bytes"), 0);
  EXPECT_GT(report.at("durable_gb_per_second"), 0);
  for (const nlohmann::json& way : {report.at("blocking"), report.at("background")}) {
    EXPECT_LE(way.at("overhead_interval").at(0), way.at("overhead_percent"));
    EXPECT_GE(way.at("overhead_interval").at(1), way.at("overhead_percent"));
  }
}

TEST_F(BenchCommands, TrainClaimsNoIntervalFromTooFewRounds) {
  const auto report = parsed(train({"--save_every=1", "--rounds=2", "--json"}));
  EXPECT_TRUE(report.at("background").at("overhead_interval").is_null());
  EXPECT_THAT(train({"--save_every=1", "--rounds=1"}).out, HasSubstr("needs --rounds 3"));
}

TEST_F(BenchCommands, TrainComparesSavesWithThemselvesOnlyIfItSaves) {
  EXPECT_THAT(train({"--save_every=1", "--baseline=background"}).out,
              ContainsRegex("background \\(baseline\\).*\nbackground .*% to "));
  const Outcome refused = train({"--baseline=background"});
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.err, HasSubstr("--save_every"));
}

TEST_F(BenchCommands, SaveGivesEachTimeAndItsLimitAsARateToo) {
  const auto report = parsed(run({"save", "--size=8M", "--repeats=1", "--json"}));
  expect_version_and_file_system(report);
  EXPECT_EQ(report.at("read_threads"), 2);
  for (const std::string name : {"stall", "memcpy", "durable", "raw_write", "restore", "raw_read",
                                 "cached_restore", "one_pass_restore", "cached_read"}) {
    EXPECT_NEAR(
        report.at(name + "_gb_per_second").get<double>() * report.at(name + "_ms").get<double>(),
        8.388608, 1e-6)
        << name;
  }
  EXPECT_THAT(run({"save", "--size=4K", "--repeats=1"}).out,
              ContainsRegex("restore, from disk( +[0-9.]+){5}  read, 1 thread\n"));
}

TEST(FileSystems, TheInnermostMountCounts) {
  EXPECT_EQ(bench::file_system_of("/proc/self/fd"), "proc");
}

}  // namespace
}  // namespace cairnn::testing
