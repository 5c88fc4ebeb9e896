#include "cairnn/core/cell.h"
#include "data/text_batches.h"
#include "device/device_suite.h"
#include "model/char_model.h"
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
    const std::string name(describe(cell).name);
    SCOPED_TRACE(name);
    const auto expected = ckpt::Reader::open(fixture("trainer/" + name + ".safetensors"));
    const Doubles stored_ids = expected.load("ids").to_doubles();
    const std::vector<std::int32_t> ids(stored_ids.begin(), stored_ids.end());
    const lm::CharModel model({cell, 7, cell == Cell::lstm ? 0 : 5, 9, 2});
    Session start(device(), model);
    for (const std::string& path : start.parameter_names()) {
      start.set_parameter(path, to_floats(expected.load("start/" + path).to_doubles()));
    }
    data::TrainingBatches training(data::ids_of(std::span(ids).first(101)), 7, 4, 3);
    data::ScoringBatches validation(data::ids_of(std::span(ids).last(30)), 1);
    const train::ReplicaGroup alone(nullptr);
    logs::Console silent(-1);
    train::TrainingLoop loop(device(), alone, model, training, &validation,
                             {.epochs = 2,
                              .optimizer = {.learning_rate = 0.01,
                                            .max_grad_norm = 0.25,
                                            .weight_decay = 0.1,
                                            .schedule = Schedule::cosine,
                                            .warmup_steps = 3,
                                            .update_cycle = 2},
                              .initial_values = &start},
                             silent);
    train::Learner& learner = loop.learner();
    loop.begin(nullptr);

    EXPECT_EQ(loop.run().step, 10);

    const double tolerance =
        bound_for(learner.runner().recorder().rnn_plans().at(0), kTrainingBound);
    for (const Layout::Entry& entry : learner.layout().entries()) {
      const Tensor trained =
          learner.layout().view(learner.weights().values.tensor(), *entry.parameter);
      EXPECT_TRUE(
          all_close(download(trained), expected.load("end/" + entry.path).to_doubles(), tolerance))
          << entry.path;
    }
    int signal = 0;
    const auto score =
        train::Validator(learner, validation).run(signal, [] { return false; }).value().at("loss");
    EXPECT_EQ(score.count, 29);
    EXPECT_NEAR(score.value(), expected.load("valid_loss").to_doubles()[0], tolerance);
  }
}

}  // namespace
}  // namespace cairnn::testing
