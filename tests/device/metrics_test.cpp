#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cairnn/ckpt/manager.h"
#include "device/device_suite.h"
#include "support/files.h"
#include "support/refusal.h"
#include "support/scripted_task.h"

namespace cairnn::testing {
namespace {

struct LevelRun {
  /// `validated` has the level of each validation that this call makes.
  TrainResult train(std::vector<float> validated, const std::string& name = "run") {
    ScriptedLevels training({1, 2, 3, 4, 5, 6});
    ScriptedLevels validation(std::move(validated));
    options.checkpoints.folder = folder / name;
    const HugeLoss model(reports);
    return Trainer(runtime, model, training, &validation, options).run();
  }

  std::vector<nlohmann::json> curve(const char* split, const std::string& name = "run") const {
    std::vector<nlohmann::json> points;
    std::istringstream file(read_file(folder / name / "metrics.jsonl"));
    for (std::string line; std::getline(file, line);) {
      const auto point = nlohmann::json::parse(line);
      if (point.at("split") == split) points.push_back(point);
    }
    return points;
  }

  ckpt::Reader best() const { return ckpt::Reader::open(folder / "run", {.prefer_best = true}); }

  Runtime runtime;
  TempDir folder;
  bool reports = true;
  TrainerOptions options{.epochs = 4,
                         .optimizer = {.learning_rate = 1},
                         .checkpoints = {.max_to_keep = 1, .best_checkpoints = 2},
                         .metrics = {.best = "level", .better = ckpt::Better::higher},
                         .host = {.print_to_stderr = false}};
};

TEST_P(DeviceTest, ALossOfTenThousandTrainsAndKeepsTheHighestMetric) {
  LevelRun run{{.device = GetParam().open(Precision::fp32)}};
  run.options.epochs = 2;
  run.train({-5, -2});
  run.options.epochs = 4;
  const TrainResult result = run.train({-3, -4});

  EXPECT_TRUE(result.finished);
  EXPECT_EQ(result.best_score, -2);
  EXPECT_EQ(result.best_valid_ppl, std::nullopt);
  EXPECT_EQ(run.best().step(), 4);
  // Adam moves the bias by the learning rate at each step.
  EXPECT_NEAR(run.curve("valid").back().at("loss"), 10'000 - 8, 0.01);
  EXPECT_FALSE(run.curve("valid").back().contains("perplexity"));
  EXPECT_TRUE(run.curve("train").back().contains("predictions_per_second"));

  // A program that names no metric goes by the run's own, and leaves its indexes right.
  const std::string index = read_file(run.folder / "run/best_model/topk_checkpoint");
  run.options.metrics = {};
  EXPECT_EQ(run.train({}).best_metric, "level");
  EXPECT_EQ(read_file(run.folder / "run/best_model/topk_checkpoint"), index);
  run.options.epochs = 5;
  run.train({-6});
  EXPECT_EQ(run.best().step(), 4);
}

TEST_P(DeviceTest, WithNoMetricNamedALossTooLargeForAPerplexityRanksTheRun) {
  LevelRun run{{.device = GetParam().open(Precision::fp32)}};
  run.reports = false;
  run.options.metrics = {};
  run.options.epochs = 2;
  run.train({0, 0});
  run.options.epochs = 3;
  const TrainResult result = run.train({0});

  EXPECT_EQ(result.best_metric, "loss");
  EXPECT_NEAR(result.best_score.value(), 10'000 - 6, 0.01);
  EXPECT_EQ(run.best().step(), 6);
}

TEST_P(DeviceTest, MetricsAreWeightedDerivedAndExactAtAnyPrecision) {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    LevelRun run{{.device = GetParam().open(precision)}};
    run.options.epochs = 1;
    run.options.metrics.derived = {
        {"twice", [](const Metrics& all) { return 2 * all.at("level").value(); }}};
    run.train({257.25});

    const nlohmann::json valid = run.curve("valid").at(0), trained = run.curve("train").at(0);
    EXPECT_EQ(valid.at("level"), 257.25);
    EXPECT_EQ(valid.at("twice"), 514.5);
    EXPECT_EQ(trained.at("level"), 1);
    EXPECT_DOUBLE_EQ(trained.at("tilted"), (0 + 1 + 4) / 3.0);
  }
}

TEST_P(DeviceTest, AStopBetweenTwoPointsChangesNoTrainingMetric) {
  LevelRun run{{.device = GetParam().open(Precision::fp32)}};
  run.options.epochs = 1;
  run.options.max_steps = 1;
  run.train({});
  const auto record = nlohmann::json::parse(run.best().side_file("record.json").value());
  EXPECT_EQ(record.at("unlogged_metrics").at("level"), nlohmann::json({3, 3}));

  struct : Observer {
    void on_training_point(const TrainingEvent& event) override { metrics = event.metrics; }
    Metrics metrics;
  } last;
  run.options.max_steps.reset();
  run.options.host.observers = {&last};
  run.train({0});
  EXPECT_EQ(last.metrics.at("level").count, 6);
  EXPECT_EQ(last.metrics.at("tilted").sum, 10);
}

TEST_P(DeviceTest, ATargetThatTheModelLacksIsRefused) {
  struct CountedFromOne : ScriptedLevels {
    using ScriptedLevels::ScriptedLevels;
    void next(Device& device, StreamRange, const Tensor&, const Tensor& targets) override {
      const std::vector<std::int32_t> classes = {-1, 1, 2};
      device.compute_stream().upload(targets.data, classes.data(), targets.bytes());
    }
  } source(std::vector<float>(1));
  Runtime runtime{.device = GetParam().open(Precision::fp32)};
  const HugeLoss model;
  const auto names_it = ::testing::HasSubstr("a target has the id 2");
  EXPECT_THAT(input_refusal([&] { Session(*runtime.device, model).evaluate(source); }), names_it);
  EXPECT_THAT(input_refusal([&] { Trainer(runtime, model, source, nullptr, {}).run(); }), names_it);
}

TEST_P(DeviceTest, ABadChoiceOfMetricIsRefusedAndChangesNothing) {
  using ::testing::HasSubstr;
  LevelRun run{{.device = GetParam().open(Precision::fp32)}};
  const auto refusal = [&](MetricOptions metrics) {
    run.options.metrics = std::move(metrics);
    return input_refusal([&] { run.train({1, 2, 3, 4}); });
  };
  const auto zero = [](const Metrics&) { return 0.0; };
  EXPECT_THAT(refusal({.best = "accuracy"}), HasSubstr("level, loss, tilted"));
  EXPECT_THAT(refusal({.better = ckpt::Better::higher}), HasSubstr("metrics.best"));
  for (const char* name : {"level", "loss", "step", "predictions_per_second", "a b", ""}) {
    EXPECT_THAT(refusal({.derived = {{name, zero}}}), HasSubstr("cannot be named"));
  }
  EXPECT_FALSE(std::filesystem::exists(run.folder / "run"));

  ASSERT_EQ(refusal({.best = "level", .better = ckpt::Better::higher}), "(accepted)");
  const std::string index = read_file(run.folder / "run/best_model/topk_checkpoint");
  EXPECT_THAT(refusal({.best = "level"}), HasSubstr("highest level"));
  EXPECT_THAT(refusal({.best = "loss"}), HasSubstr("highest level"));
  EXPECT_EQ(read_file(run.folder / "run/best_model/topk_checkpoint"), index);
}

}  // namespace
}  // namespace cairnn::testing
