#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <utility>

#include "cairnn/ckpt/manager.h"
#include "cairnn/cpu/device.h"
#include "cairnn/nn/signals.h"
#include "support/files.h"
#include "support/refusal.h"
#include "support/scripted_task.h"

namespace cairnn::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Witness : Observer {
  void on_step(const StepEvent& event) override {
    steps.push_back(event.step);
    struct sigaction now = {};
    sigaction(SIGTERM, nullptr, &now);
    has_seen_a_handler = has_seen_a_handler || now.sa_handler != SIG_DFL;
  }
  void on_validation(const ValidationEvent& event) override {
    bests.push_back(event.is_best);
    biases.push_back(event.session.parameter("linear/bias").values[0]);
  }
  void on_saved(const ckpt::SaveResult& result) override { saves.push_back(result.step); }
  void on_message(Severity, std::string_view line) override { lines.emplace_back(line); }
  bool wants_stop() override { return steps.size() == stop_after_steps || bests.size() == 3; }
  bool wants_save() override { return steps.size() == 2; }

  std::size_t stop_after_steps = 99;
  std::vector<std::int64_t> steps, saves;
  std::vector<bool> bests;
  std::vector<float> biases;
  std::vector<std::string> lines;
  bool has_seen_a_handler = false;
};

class Hosted : public ::testing::Test {
 protected:
  TrainResult train() {
    ScriptedLevels training({1, 2, 3, 4, 5}), validation({2, 1, 3, 0, 0});
    return Trainer(runtime_, model_, training, &validation, options_).run();
  }

  Runtime runtime_{.device = make_cpu_device({.threads = 1})};
  HugeLoss model_;
  TempDir folder_;
  Witness heard_;
  TrainerOptions options_{.epochs = 5,
                          .optimizer = {.learning_rate = 1},
                          .checkpoints = {folder_ / "run"},
                          .metrics = {.best = "level"},
                          .host = {.observers = {&heard_}}};
};

TEST_F(Hosted, ATrainerGoesOnFromItsMirrorWithItsBestScore) {
  options_.host.observers.clear();
  options_.metrics.better = ckpt::Better::higher;
  options_.checkpoints.mirror = {folder_ / "copy"};
  options_.max_steps = 7;
  train();
  std::filesystem::remove_all(folder_ / "run");
  options_.max_steps = 8;
  options_.host.observers = {&heard_};

  EXPECT_EQ(train().best_score, 3);
  EXPECT_THAT(heard_.steps, ElementsAre(8));
  for (const char* place : {"run", "copy"}) {
    EXPECT_EQ(ckpt::Reader::open(folder_ / place, {.prefer_best = true}).step(), 6);
    EXPECT_EQ(ckpt::Reader::open(folder_ / place).step(), 8);
  }
}

TEST_F(Hosted, AnObserverHearsOfStepsValidationsAndSavesAndSteersTheRun) {
  const TrainResult result = train();

  EXPECT_FALSE(result.finished);
  EXPECT_THAT(heard_.steps, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(heard_.bests, ElementsAre(true, true, false));
  EXPECT_THAT(heard_.biases, ::testing::Pointwise(::testing::FloatNear(1e-3), {2, 4, 6}));
  EXPECT_THAT(heard_.saves, ElementsAre(2, 3, 4, 6));
  EXPECT_TRUE(heard_.has_seen_a_handler);
}

TEST_F(Hosted, AStopAfterAStepIsSaved) {
  heard_.stop_after_steps = 1;
  EXPECT_EQ(train().step, 1);
  EXPECT_THAT(heard_.saves, ElementsAre(1));
}

TEST_F(Hosted, AStopThatIsAskedForOnceDuringAValidationIsHeard) {
  struct : Observer {
    void on_training_point(const TrainingEvent&) override { asks = true; }
    bool wants_stop() override { return std::exchange(asks, false); }
    bool asks = false;
  } once;
  options_.host.observers = {&once};
  EXPECT_EQ(train().step, 2);
}

TEST_F(Hosted, ReadingTheTrainingSourceInMidEpochIsAnError) {
  ScriptedLevels source(std::vector<float>(20));
  EXPECT_EQ(Trainer(runtime_, model_, source, &source, {.epochs = 2}).run().step, 4);
  options_.validations_per_epoch = 2;
  EXPECT_THAT(input_refusal([&] { Trainer(runtime_, model_, source, &source, options_).run(); }),
              HasSubstr("mid-epoch"));

  struct Scorer : Observer {
    void on_validation(const ValidationEvent& event) override { event.session.evaluate(*source); }
    BatchSource* source = nullptr;
  } scorer;
  scorer.source = &source;
  options_.host.observers = {&scorer};
  EXPECT_THAT(input_refusal([&] { Trainer(runtime_, model_, source, nullptr, options_).run(); }),
              HasSubstr("mid-epoch"));
}

TEST_F(Hosted, AScoreThatIsNotANumberGetsAWarning) {
  options_.metrics = {.best = "none", .derived = {{"none", [](auto&) { return std::nan(""); }}}};
  EXPECT_EQ(train().best_score, std::nullopt);
  EXPECT_THAT(heard_.lines, Contains(HasSubstr("cannot be the best")));
}

TEST(Signals, ScopesThatOverlapLeaveTheHostsHandlersAndNoRequest) {
  auto first = std::make_unique<SignalScope>();
  auto second = std::make_unique<SignalScope>();
  first.reset();
  std::raise(SIGTERM);
  EXPECT_EQ(SignalScope::stop_signal(), SIGTERM);
  second.reset();

  EXPECT_EQ(SignalScope::stop_signal(), 0);
  EXPECT_EQ(std::signal(SIGTERM, SIG_DFL), SIG_DFL);
}

TEST_F(Hosted, AHostCanKeepItsSignalsItsTerminalAndItsLogs) {
  options_.host = {.handle_signals = false,
                   .print_to_stderr = false,
                   .write_curves = false,
                   .observers = {&heard_}};
  ::testing::internal::CaptureStderr();
  train();

  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_FALSE(heard_.has_seen_a_handler);
  EXPECT_THAT(heard_.lines, Contains(HasSubstr("step 4: validation level 1.0000")));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "run/metrics.jsonl"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "run/tensorboard_log"));
}

TEST_F(Hosted, AnObserverThatThrowsCostsNoValidatedCheckpoint) {
  struct : Observer {
    void on_validation(const ValidationEvent&) override { throw std::logic_error("mine"); }
  } thrower;
  options_.host.observers = {&thrower};
  EXPECT_THROW(train(), std::logic_error);
  EXPECT_EQ(ckpt::Reader::open(folder_ / "run").step(), 2);
}

TEST_F(Hosted, OptionsThatWouldDivideByZeroOrNeverEndAreRefused) {
  options_ = {};
  EXPECT_NO_THROW(train());
  for (const TrainerOptions& bad : {TrainerOptions{.progress_freq = 0},
                                    {.optimizer = {.update_cycle = 0}},
                                    {.optimizer = {.learning_rate = std::nan("")}},
                                    {.optimizer = {.ema_decay = 1}}}) {
    options_ = bad;
    EXPECT_THROW(train(), InputError);
  }
}

TEST_F(Hosted, OneCatchServesEveryModule) {
  write_file(folder_ / "file", "");
  options_.checkpoints.folder = folder_ / "file/run";
  EXPECT_THROW(train(), Error);
  EXPECT_THROW(train(), ckpt::Error);
  EXPECT_THROW(Session::load(*runtime_.device, model_, folder_ / "absent"), Error);
}

TEST_F(Hosted, ACheckpointIsRefusedAsARunFolder) {
  train();
  for (const char* inside : {"run/save_model", "run/save_model/model-6"}) {
    options_.checkpoints.folder = folder_ / inside;
    EXPECT_THAT(input_refusal([&] { train(); }), HasSubstr("needs a run folder"));
  }
}

TEST_F(Hosted, InitialValuesStartARunButNeverOverwriteOne) {
  Session start(*runtime_.device, model_);
  start.set_parameter("linear/bias", std::vector<float>{100});
  options_.initial_values = &start;
  for (options_.epochs = 1; options_.epochs <= 2; ++options_.epochs) train();
  EXPECT_THAT(heard_.biases, ::testing::Pointwise(::testing::FloatNear(1e-3), {102, 104}));
}

}  // namespace
}  // namespace cairnn::testing
