#include "cairnn/nn/trainer.h"

#include <gmock/gmock.h>

#include <limits>
#include <sstream>

#include "cairnn/ckpt/manager.h"
#include "cairnn/core/error.h"
#include "cairnn/nn/layers.h"
#include "data/text_batches.h"
#include "device/device_suite.h"
#include "model/char_model.h"
#include "support/files.h"

namespace cairnn::testing {
namespace {

std::map<std::string, std::vector<std::byte>> all_tensors(const std::filesystem::path& path) {
  const ckpt::Reader checkpoint = ckpt::Reader::open(path);
  std::map<std::string, std::vector<std::byte>> tensors;
  for (const ckpt::TensorInfo& info : checkpoint.tensors()) {
    tensors[info.key] = checkpoint.load(info.key).bytes;
  }
  return tensors;
}

/// Five steps an epoch, with everything on that carries state from step to step.
struct SmallRun {
  TrainResult train(const std::string& name, std::optional<std::int64_t> max_steps = {}) {
    options.checkpoints.folder = folder / name;
    options.max_steps = max_steps;
    data::TrainingBatches training(data::ids_of(std::span(ids).first(60)), 5, 3, 2);
    data::ScoringBatches validation(data::ids_of(std::span(ids).last(9)), 2);
    return Trainer(runtime, model, training, &validation, options).run();
  }

  Runtime runtime;
  std::vector<std::int32_t> ids;
  TempDir folder;
  lm::CharModel model{{Cell::lstm, 5, 3, 6, 2}, {0.2, 0.1, 0.3}};
  TrainerOptions options{.epochs = 2,
                         .validations_per_epoch = 2,
                         .optimizer = {.learning_rate = 0.05,
                                       .ema_decay = 0.9,
                                       .schedule = Schedule::plateau,
                                       .decay_rate = 0.5,
                                       .update_cycle = 2}};
};

TEST_P(DeviceTest, TrainerResumesToTheBitsOfAnUnbrokenRun) {
  SmallRun run{{.device = GetParam().open(Precision::fp32)}, random_ids(69, 5)};
  const TrainResult unbroken = run.train("unbroken");
  for (const std::int64_t stop : {2, 5, 7}) EXPECT_FALSE(run.train("stopped", stop).finished);
  const TrainResult resumed = run.train("stopped");

  EXPECT_TRUE(resumed.finished);
  EXPECT_EQ(resumed.step, 10);
  EXPECT_EQ(resumed.best_valid_ppl, unbroken.best_valid_ppl);
  EXPECT_TRUE(all_tensors(run.folder / "stopped") == all_tensors(run.folder / "unbroken"));
}

TEST_P(DeviceTest, ARunThatIsKilledAfterAnySaveLogsTheLinesOfAnUnbrokenOne) {
  SmallRun run{{.device = GetParam().open(Precision::fp32)}, random_ids(69, 5)};
  const auto lines_of = [&](const char* name) {
    std::vector<std::string> lines;
    std::istringstream file(read_file(run.folder / name / "metrics.jsonl"));
    for (std::string line; std::getline(file, line);) {
      // All but what depends on the clock.
      lines.push_back(line.substr(0, line.find("\"time")) +
                      line.substr(0, line.find("\"chars_per")).substr(line.find("\"epoch")));
    }
    return lines;
  };
  run.options.validations_per_epoch = 1;
  run.options.progress_freq = 3;
  run.train("unbroken");
  run.options.checkpoints.max_to_keep = 0;
  run.options.checkpoints.save_every = 1;
  run.train("killed");
  for (const std::int64_t step : {8, 7, 4, 3, 2}) {
    ckpt::Manager(run.folder / "killed").rewind(step);
    run.train("killed");
    EXPECT_EQ(lines_of("killed"), lines_of("unbroken")) << step;
  }
}

TEST_P(DeviceTest, EachBackgroundSaveHoldsTheStateOfItsOwnStep) {
  SmallRun run{{.device = GetParam().open(Precision::fp32)}, random_ids(69, 5)};
  run.options.checkpoints.max_to_keep = 0;
  for (const std::int64_t stop : {1, 2, 4}) run.train("stopped", stop);
  run.options.checkpoints.save_every = 1;
  run.train("running", 7);

  for (const char* name : {"model-1", "model-2", "model-4"}) {
    EXPECT_TRUE(all_tensors(run.folder / "running/save_model" / name) ==
                all_tensors(run.folder / "stopped/save_model" / name))
        << name;
  }
}

class Classifier : public Model {
 public:
  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.softmax_loss(linear_(tape, batch.inputs), batch.targets);
  }

 private:
  const Linear& linear_ = add<Linear>("linear", 1, 2);
};

/// A user's own source: 40 batches of one feature, which is NaN in batches [first_bad, end_bad).
class SpoiledBatches : public BatchSource {
 public:
  SpoiledBatches(std::int64_t first_bad, std::int64_t end_bad)
      : first_bad_(first_bad), end_bad_(end_bad) {}

  std::int64_t steps() const override { return 1; }
  std::int64_t streams() const override { return 1; }
  std::int64_t features() const override { return 1; }
  void start_epoch() override { done_ = 0; }
  std::int64_t batches_left() const override { return 40 - done_; }
  void next(Device& device, StreamRange, const Tensor& inputs, const Tensor&) override {
    const bool bad = done_ >= first_bad_ && done_ < end_bad_;
    const float feature = bad ? std::numeric_limits<float>::quiet_NaN() : 1;
    device.compute_stream().upload(inputs.data, &feature, sizeof feature);
    ++done_;
  }
  void visit(ckpt::Visitor& visitor) override { visitor.scalar("done", &done_); }

 private:
  std::int64_t first_bad_, end_bad_, done_ = 0;
};

TEST_P(DeviceTest, TrainerSkipsANonFiniteUpdateWithAWarning) {
  Runtime runtime{.device = GetParam().open(Precision::fp32)};
  const TempDir folder;
  const Classifier model;
  SpoiledBatches spoiled(3, 5);
  SpoiledBatches clean(0, 0);
  ::testing::internal::CaptureStderr();
  Trainer(runtime, model, spoiled, nullptr, {.max_steps = 8, .checkpoints = {folder / "a"}}).run();
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("step 4: the loss"));
  Trainer(runtime, model, clean, nullptr, {.max_steps = 6, .checkpoints = {folder / "b"}}).run();

  EXPECT_EQ(all_tensors(folder / "a").at("linear/weight"),
            all_tensors(folder / "b").at("linear/weight"));
  EXPECT_EQ(ckpt::load_variable(folder / "a", "trainer/optimizer/skipped").to_doubles()[0], 2);
}

TEST_P(DeviceTest, ARunThatStaysNonFiniteStopsAndKeepsItsLastGoodCheckpoint) {
  Runtime runtime{.device = GetParam().open(Precision::fp32)};
  const TempDir folder;
  const Classifier model;
  SpoiledBatches spoiled(4, 40);
  Trainer trainer(runtime, model, spoiled, nullptr,
                  {.checkpoints = {.folder = folder.path(), .max_to_keep = 1, .save_every = 1}});

  EXPECT_THAT([&] { trainer.run(); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("diverged")));

  // Step 4 was the last with a finite loss, which it got from the weights of step 3.
  const auto kept = ckpt::list_checkpoints(folder.path());
  ASSERT_EQ(kept.size(), 1U);
  EXPECT_EQ(kept[0].step, 3);
}

}  // namespace
}  // namespace cairnn::testing
