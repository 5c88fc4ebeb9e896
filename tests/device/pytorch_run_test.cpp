#include "data/text_batches.h"
#include "device/device_suite.h"
#include "model/load_model.h"
#include "support/files.h"
#include "train/training_loop.h"

namespace cairnn::testing {
namespace {

// The settings of tests/fixtures/trainer/generate.py. Together they cover the order of batches,
// carried state, a short last cycle, clipping, AdamW, warm-up, the cosine and validation.
TEST_P(DeviceTest, TenTrainingStepsMatchPyTorch) {
  for (const auto& [cell, algorithm] : {std::pair{Cell::rnn, "standard"},
                                        {Cell::lstm, "standard"},
                                        {Cell::gru, "standard"},
                                        {Cell::lstm, "auto"}}) {
    ASSERT_TRUE(reopen(Precision::fp32, algorithm));
    const std::string name(lm::cell_name(cell));
    SCOPED_TRACE(name);
    const auto expected = ckpt::Reader::open(fixture("trainer/" + name + ".safetensors"));
    const Doubles stored_ids = expected.load("ids").to_doubles();
    const std::vector<std::int32_t> ids(stored_ids.begin(), stored_ids.end());
    lm::SavedModel start{.shape = {cell, 7, cell == Cell::lstm ? 0 : 5, 9, 2}};
    const lm::CharModel model(start.shape);
    lm::TrainingBatches training(lm::ids_of(std::span(ids).first(101)), 7, 4, 3);
    lm::ScoringBatches validation(lm::ids_of(std::span(ids).last(30)), 1);
    const train::ReplicaGroup alone(nullptr);
    logs::Console silent(-1);
    train::TrainingLoop loop(device(), alone, model, training, &validation,
                             {.epochs = 2,
                              .optimizer = {.learning_rate = 0.01,
                                            .max_grad_norm = 0.25,
                                            .weight_decay = 0.1,
                                            .schedule = Schedule::cosine,
                                            .warmup_steps = 3,
                                            .update_cycle = 2}},
                             silent);
    train::Learner& learner = loop.learner();
    for (const Layout::Entry& entry : learner.layout().entries()) {
      start.parameters[entry.path].values =
          to_floats(expected.load("start/" + entry.path).to_doubles());
    }
    lm::warm_start(start, learner, loop.progress());
    loop.begin(nullptr);

    EXPECT_EQ(loop.run().step, 10);

    const double tolerance = bound_for(learner.rnn_plans().at(0), kTrainingBound);
    for (const Layout::Entry& entry : learner.layout().entries()) {
      const Tensor trained =
          learner.layout().view(learner.weights().values.tensor(), *entry.parameter);
      EXPECT_TRUE(
          all_close(download(trained), expected.load("end/" + entry.path).to_doubles(), tolerance))
          << entry.path;
    }
    int signal = 0;
    const auto score =
        train::Validator(learner, model, validation).run(signal, [] { return false; }).value();
    EXPECT_EQ(score.predictions, 29);
    EXPECT_NEAR(score.loss(), expected.load("valid_loss").to_doubles()[0], tolerance);
  }
}

}  // namespace
}  // namespace cairnn::testing
