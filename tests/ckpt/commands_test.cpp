#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "cairnn/ckpt/manager.h"
#include "support/process.h"

namespace cairnn::testing {
namespace {

/// A run of steps 1, 2 and 3, with scores 7, 5 and 6. Its tensor "w" is {step, 2 × step}.
class CkptCommands : public ::testing::Test {
 protected:
  CkptCommands() {
    for (const double metric : {7, 5, 6}) save(metric);
  }

  void save(double metric) {
    ++step_;
    std::vector<float> values{static_cast<float>(step_), static_cast<float>(2 * step_)};
    ckpt::Object model([&](ckpt::Visitor& visitor) {
      visitor.tensor("w", {values.data(), ckpt::DType::f32, {2}});
      visitor.scalar("step", &step_);
    });
    ckpt::Manager(dir_ / "run").save(ckpt::Plan(model), {.step = step_, .metric = metric}).wait();
  }

  Outcome run(const std::vector<std::string>& words) const {
    return run_cairnn(words, {.folder = dir_.path()});
  }

  nlohmann::json json_of(std::vector<std::string> words, int exit_code = 0) const {
    words.emplace_back("--json");
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.exit_code, exit_code) << outcome;
    return nlohmann::json::parse(outcome.out);
  }

  TempDir dir_;
  std::int64_t step_ = 0;
};

TEST_F(CkptCommands, LsListsEachCheckpointOnceOldestFirst) {
  const auto listed = json_of({"ckpt", "ls", "run"});
  ASSERT_EQ(listed.size(), 3);
  std::uintmax_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(dir_ / "run/save_model/model-2"))
    bytes += file.file_size();
  EXPECT_EQ(listed[1], (nlohmann::json{{"path", "run/save_model/model-2"},
                                       {"step", 2},
                                       {"metric", 5},
                                       {"best", true},
                                       {"bytes", bytes}}));
  EXPECT_EQ(listed[2]["best"], false);
  EXPECT_THAT(run({"ckpt", "ls", "run/best_model"}).out,
              ::testing::HasSubstr("run/best_model/model-2\n"));
}

TEST_F(CkptCommands, ShowGivesTheContentsOrOneTensorsValuesAndStatistics) {
  const auto contents = json_of({"ckpt", "show", "run"});
  EXPECT_EQ(contents["tensors"], R"([{"name": "w", "dtype": "F32", "shape": [2]}])"_json);
  EXPECT_EQ(contents["metadata"]["step"], 3);
  const auto tensor = json_of({"ckpt", "show", "run", "w"});
  EXPECT_EQ(tensor["values"], "[3, 6]"_json);
  EXPECT_EQ(tensor["mean"], 4.5);
  EXPECT_EQ(tensor["std"], 1.5);
  EXPECT_THAT(run({"ckpt", "show", "run", "w"}).out, ::testing::HasSubstr("min 3  max 6"));
  EXPECT_THAT(run({"ckpt", "show", "run"}).out, ::testing::HasSubstr("w  F32   [2]\nstep = 3\n"));
}

TEST_F(CkptCommands, VerifyExitsOneForDamageInAnyCopyAndChangesNothing) {
  EXPECT_EQ(json_of({"ckpt", "verify", "run"})["checkpoints"].size(), 4);
  std::filesystem::remove(dir_ / "run/best_model/model-2/manifest.json");
  for (const char* path : {"run", "run/best_model", "run/best_model/model-2"}) {
    const Outcome outcome = run({"ckpt", "verify", path});
    EXPECT_EQ(outcome.exit_code, 1) << outcome;
    EXPECT_THAT(outcome.out, ::testing::HasSubstr("run/best_model/model-2: damaged"));
  }
  EXPECT_EQ(run({"ckpt", "verify", "run/save_model"}).exit_code, 0);
}

TEST_F(CkptCommands, DiffExitsZeroOnlyForIdenticalTensorsSuchAsAConvertedCopy) {
  EXPECT_EQ(json_of({"ckpt", "convert", "run", "all.safetensors"})["tensors"], 1);
  EXPECT_EQ(run({"ckpt", "diff", "run", "all.safetensors"}).exit_code, 0);
  EXPECT_EQ(json_of({"ckpt", "diff", "run/save_model/model-1", "run"}, 1)["differences"],
            R"([{"name": "w", "elements": 2, "largest": 4}])"_json);
}

TEST_F(CkptCommands, AverageTakesTheNamedTheLastOrTheBest) {
  save(9);
  const auto mean = [&](std::vector<std::string> words) {
    std::filesystem::remove_all(dir_ / "mean");
    words.insert(words.begin(), {"ckpt", "average", "--output", "mean"});
    json_of(words);
    return ckpt::load_variable(dir_ / "mean", "w").to_doubles()[0];
  };
  EXPECT_EQ(mean({"run/save_model/model-1", "run/save_model/model-2"}), 1.5);
  EXPECT_EQ(mean({"run", "--last", "2"}), 3.5);
  EXPECT_EQ(mean({"run", "--best", "2"}), 2.5);
}

TEST_F(CkptCommands, WatchPrintsEachNewCheckpointAsItComes) {
  Process watcher(program_argv({"ckpt", "watch", "run"}), {.folder = dir_.path()});
  ASSERT_TRUE(watcher.wait_until([&] { return watcher.out() == "run/save_model/model-3\n"; }));
  save(1);
  EXPECT_TRUE(watcher.wait_until(
      [&] { return watcher.out() == "run/save_model/model-3\nrun/save_model/model-4\n"; }));
  EXPECT_EQ(json_of({"ckpt", "watch", "absent", "--timeout", "0"}), nlohmann::json::array());
}

TEST_F(CkptCommands, BadInputExitsTwoAndNamesItself) {
  std::filesystem::create_directory(dir_ / "empty");
  const std::vector<std::vector<std::string>> lines{
      {"ckpt", "ls", "absent"},
      {"ckpt", "verify", "absent"},
      {"ckpt", "verify", "empty"},
      {"ckpt", "show", "run", "absent"},
      {"ckpt", "diff", "run", "absent"},
      {"ckpt", "convert", "run", "out.pt"},
      {"ckpt", "convert", "run", "run/save_model/model-1/model.safetensors"},
      {"ckpt", "average", "run", "--output", "run"},
      {"bench", "save", "--device", "cpu", "--size", "9000T"}};
  for (const auto& words : lines) {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, ::testing::HasSubstr(words.back()));
  }
}

TEST_F(CkptCommands, BenchSaveReportsEveryMeasureAndLeavesNothingBehind) {
  const auto result = json_of(
      {"bench", "save", "--size", "1M", "--dir", "disk", "--device", "cpu", "--repeats", "2"});
  for (const char* name :
       {"stall_ms", "durable_ms", "restore_ms", "memcpy_ms", "raw_write_ms", "stall_p95_ms"}) {
    EXPECT_GT(result.at(name), 0) << name;
  }
  EXPECT_LE(result.at("slot_wait_ms"), result.at("stall_ms"));
  EXPECT_LE(result.at("stall_p95_ms"), result.at("stall_max_ms"));
  EXPECT_TRUE(std::filesystem::is_empty(dir_ / "disk"));
}

}  // namespace
}  // namespace cairnn::testing
