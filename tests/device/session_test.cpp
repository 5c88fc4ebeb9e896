#include "cairnn/nn/session.h"

#include <gmock/gmock.h>

#include <cmath>

#include "cairnn/nn/layers.h"
#include "cairnn/nn/trainer.h"
#include "data/text_batches.h"
#include "device/device_suite.h"
#include "model/char_model.h"
#include "support/files.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

Predictor logits_predictor(const Session& session, const lm::CharModel& model) {
  return {session, [&model](Tape& tape, const Var& ids) { return model.logits(tape, ids); }};
}

/// The mean cross-entropy of each id but the first, from logits [steps, 1, classes].
double plain_cross_entropy(const HostArray& logits, std::span<const std::int32_t> targets) {
  const std::int64_t classes = logits.shape.back();
  double sum = 0;
  for (std::int64_t t = 0; t < std::ssize(targets); ++t) {
    double total = 0;
    for (std::int64_t c = 0; c < classes; ++c) total += std::exp(logits.values[t * classes + c]);
    sum += std::log(total) - logits.values[t * classes + targets[t]];
  }
  return sum / static_cast<double>(targets.size());
}

TEST_P(DeviceTest, ASessionWithPyTorchsWeightsGivesPyTorchsLoss) {
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  const auto expected = ckpt::Reader::open(fixture("trainer/gru.safetensors"));
  const Doubles stored = expected.load("ids").to_doubles();
  const std::vector<std::int32_t> ids(stored.end() - 30, stored.end());
  const lm::CharModel model({Cell::gru, 7, 5, 9, 2});
  Session session(device(), model);
  Predictor predictor = logits_predictor(session, model);
  predictor.run({{29, 1}, std::span(ids).first(29)});  // it must not keep these weights
  for (const std::string& name : session.parameter_names()) {
    session.set_parameter(name, to_floats(expected.load("end/" + name).to_doubles()));
  }

  const double loss = expected.load("valid_loss").to_doubles()[0];
  const HostArray logits = predictor.run({{29, 1}, std::span(ids).first(29)});
  EXPECT_NEAR(plain_cross_entropy(logits, std::span(ids).last(29)), loss, 1e-4);
  data::ScoringBatches batches(data::ids_of(ids), 1);
  EXPECT_NEAR(session.evaluate(batches).at("loss").value(), loss, 1e-4);
}

TEST_P(DeviceTest, StepsOfAnyLengthGiveWhatOneBatchDoes) {
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  const lm::CharModel model({Cell::lstm, 5, 0, 6, 2});
  const Session session(device(), model, 3);
  const std::vector<std::int32_t> ids = random_ids(std::int64_t{66} * 2, 5);
  Predictor predictor = logits_predictor(session, model);
  const HostArray whole = predictor.run({{66, 2}, ids});

  // More lengths than it keeps recordings for, with the state handed to another half way.
  predictor.reset();
  Doubles pieces;
  for (std::int64_t steps = 1, done = 0; done < 66; done += steps++) {
    if (steps == 3) {
      Predictor other = logits_predictor(session, model);
      for (const char* name : {"rnn/h", "rnn/c"}) other.set_state(name, predictor.state(name));
      predictor = std::move(other);
    }
    const HostArray piece =
        predictor.step({{steps, 2}, std::span(ids).subspan(done * 2, steps * 2)});
    pieces.insert(pieces.end(), piece.values.begin(), piece.values.end());
  }
  EXPECT_TRUE(all_close(whole.values, pieces, 1e-4));
  EXPECT_EQ(predictor.run({{66, 2}, ids}).values, whole.values);
}

TEST_P(DeviceTest, APredictorTakesFeaturesAndOutlivesItsSession) {
  const Module nothing;
  Predictor predictor(Session(device(), nothing), [](Tape& tape, const Var& x) {
    return tape.concat({tape.add(x, x), tape.binary(Binary::multiply, x, x)});
  });
  const std::vector<float> x = {1, 3};
  EXPECT_THAT(predictor.run({{2, 1, 1}, x}).values, ::testing::ElementsAre(2, 1, 6, 9));
  EXPECT_THROW(Predictor(Session(device(), nothing), Predictor::Function()), InputError);
}

TEST_P(DeviceTest, APredictorRefusesBadInputAndKeepsItsState) {
  using ::testing::HasSubstr;
  for (const std::int64_t embedding_size : {0, 3}) {
    const lm::CharModel model({Cell::gru, 5, embedding_size, 6, 1});
    Session session(device(), model);
    Predictor predictor = logits_predictor(session, model);
    const auto step = [&](const Shape& shape, const std::vector<std::int32_t>& ids) {
      return input_refusal([&] { predictor.step({shape, ids}); });
    };
    ASSERT_EQ(step({1, 1}, {4}), "(accepted)");
    const HostArray before = predictor.state("rnn/h");

    EXPECT_THAT(step({1, 1}, {5}), HasSubstr("id 5"));
    EXPECT_THAT(step({1, 1}, {-1}), HasSubstr("id -1"));
    EXPECT_THAT(step({2, 1}, {1}), HasSubstr("[2, 1]"));
    EXPECT_THAT(step({0, 1}, {}), HasSubstr("[0, 1]"));
    EXPECT_THAT(step({2}, {1, 1}), HasSubstr("streams"));
    EXPECT_THAT(step({1, 2}, {1, 1}), HasSubstr("reset"));
    EXPECT_THAT(input_refusal([&] { predictor.state("rnn/c"); }), HasSubstr("rnn/c"));
    EXPECT_THAT(input_refusal([&] {
                  predictor.set_state("rnn/h", {{1, 1, 5}, {1, 1, 1, 1, 1}});
                }),
                HasSubstr("[1, streams, 6]"));
    EXPECT_THAT(input_refusal([&] { session.parameter("rnn"); }), HasSubstr("rnn/weight_ih_l0"));
    EXPECT_THAT(input_refusal([&] { session.set_parameter("output/bias", before.values); }),
                HasSubstr("[5]"));
    EXPECT_EQ(predictor.state("rnn/h").values, before.values);
  }
}

TEST_P(DeviceTest, ASessionLoadsTheBestTheLatestOrTheAveragedValues) {
  Runtime runtime{.device = GetParam().open(Precision::fp32)};
  const lm::CharModel model({Cell::gru, 5, 0, 6, 1});
  const std::vector<std::int32_t> ids = random_ids(40, 5);
  data::TrainingBatches training(data::ids_of(ids), 5, 5, 2);
  data::ScoringBatches validation(data::ids_of(ids), 1);
  const TempDir folder;
  // The highest loss is the first, so the best is not the latest.
  Trainer trainer(runtime, model, training, &validation,
                  {.epochs = 3,
                   .optimizer = {.learning_rate = 0.02, .ema_decay = 0.5},
                   .checkpoints = {folder.path()},
                   .metrics = {.best = "loss", .better = ckpt::Better::higher}});
  trainer.run();
  const auto loaded = [&](const LoadOptions& options) {
    const HostArray bias =
        Session::load(*runtime.device, model, folder.path(), options).parameter("output/bias");
    return Doubles(bias.values.begin(), bias.values.end());
  };
  const auto stored = [&](const char* name, bool averaged) {
    const auto reader = ckpt::Reader::open(folder / "save_model" / name);
    return reader.load(averaged ? reader.averaged("output/bias").key : "output/bias").to_doubles();
  };

  EXPECT_EQ(loaded({}), stored("model-4", true));
  EXPECT_EQ(loaded({.prefer_best = false}), stored("model-12", true));
  EXPECT_EQ(loaded({false, ckpt::Weights::trained}), stored("model-12", false));
  EXPECT_NE(stored("model-12", false), stored("model-12", true));
  EXPECT_EQ(trainer.session().parameter("output/bias").values, to_floats(stored("model-12", true)));
}

TEST_P(DeviceTest, WhatASessionSavesLoadsAgainButOnlyIntoItsOwnModel) {
  const lm::CharModel model({Cell::lstm, 5, 3, 6, 2});
  Session session(device(), model, 7);
  const TempDir folder;
  session.save(folder / "values");
  session.save_state_dict(folder / "torch.safetensors");
  EXPECT_NE(ckpt::Reader::open(folder / "torch.safetensors").find("rnn.weight_hh_l1"), nullptr);

  for (const char* file : {"values", "torch.safetensors"}) {
    const Session loaded = Session::load(device(), model, folder / file);
    for (const std::string& name : session.parameter_names()) {
      EXPECT_EQ(loaded.parameter(name).values, session.parameter(name).values) << name;
    }
    for (const std::int64_t layers : {1, 3}) {
      const lm::CharModel other({Cell::lstm, 5, 3, 6, layers});
      EXPECT_THROW(Session::load(device(), other, folder / file), ckpt::MismatchError);
    }
  }
  session.set_parameter("output/bias", std::vector<float>(5, NAN));
  session.save(folder / "values");
  EXPECT_THAT([&] { Session::load(device(), model, folder / "values"); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("output/bias")));
}

}  // namespace
}  // namespace cairnn::testing
