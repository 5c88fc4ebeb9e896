// Independent sequences, from a dataset through training to predictions.

#include <gmock/gmock.h>

#include <numeric>

#include "device/device_suite.h"
#include "session/batch_runner.h"
#include "support/files.h"
#include "support/refusal.h"
#include "support/sequence_task.h"

namespace cairnn::testing {
namespace {

using ::testing::HasSubstr;

Doubles as_doubles(std::span<const float> values) { return {values.begin(), values.end()}; }

std::vector<float> all_values(const Session& session) {
  return to_host(SessionState::of(session)->device, SessionState::of(session)->values()).values;
}

TEST_P(DeviceTest, ALayerCalledTwiceHasTheGradientsOfFiniteDifferences) {
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  for (const RecurrentOptions& options :
       {RecurrentOptions{Cell::lstm, 3, 4, 2, true, 3, true, 0.2, 0.1, InitialState::learned},
        RecurrentOptions{.cell = Cell::gru, .input_size = 3, .hidden_size = 2, .bias = false}}) {
    const SequenceTask model(options);
    Session session(device(), model);
    SessionState& state = *SessionState::of(session);
    const Array gradients(device(), state.values().shape), totals(device(), {2});
    const auto batches = example_batches(sequence_examples(3), {.batch_size = 4, .shuffle = false});
    BatchRunner runner(session, *batches, {0, 4}, {.gradients = gradients.tensor()},
                       totals.tensor());
    const auto loss_at = [&](const Doubles& values) {
      write(state.values(), values);
      ++state.weights.version;
      device().compute_stream().zero(totals.tensor().data, totals.tensor().bytes());
      runner.start_epoch();
      runner.run_next();
      return download(totals.tensor())[0];
    };
    const Doubles values = random(state.layout.elements(), 0.7);
    loss_at(values);
    const std::vector<float> slopes = download(gradients.tensor());
    for (const char* group : {"input", "rnn/weight", options.bias ? "rnn/initial" : "level"}) {
      // As in TapeGradientsAgreeWithFiniteDifferences.
      constexpr double kStep = 1e-2;
      Doubles direction(values.size());
      for (const Layout::Entry& entry : state.layout.entries()) {
        if (entry.path.starts_with(group))
          std::ranges::copy(random(entry.end - entry.offset, 0.5), &direction[entry.offset]);
      }
      const auto moved = [&](double distance) {
        Doubles all = values;
        for (std::size_t i = 0; i < all.size(); ++i) all[i] += distance * direction[i];
        return loss_at(all);
      };
      const auto chord = [&](double step) { return (moved(step) - moved(-step)) / (2 * step); };
      const double slope =
          std::inner_product(direction.begin(), direction.end(), slopes.begin(), 0.0);
      EXPECT_GT(std::abs(slope), 0.01) << group;
      EXPECT_NEAR((4 * chord(kStep) - chord(2 * kStep)) / 3, slope, 1e-3 + 3e-3 * std::abs(slope))
          << group;
    }
  }
}

/// Scaling by 1 keeps the layer from seeing that its input is an embedding.
struct EmbeddedIds : Model {
  explicit EmbeddedIds(bool is_hidden) : hides(is_hidden) {}

  Loss forward(Tape& tape, const Batch& batch) const override {
    const Var x = embedding(tape, batch["resets"]);
    return tape.mean_loss(rnn(tape, hides ? tape.scale(x, 1) : x).y);
  }

  bool hides;
  const Embedding& embedding = add<Embedding>("embedding", 2, 3);
  const Recurrent& rnn = add<Recurrent>("rnn", RecurrentOptions{Cell::lstm, 3, 2, 1, true});
};

TEST_P(DeviceTest, AnEmbeddingFoldedIntoItsLayerHasTheSameGradients) {
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  const auto gradients_of = [&](bool is_hidden) {
    const EmbeddedIds model(is_hidden);
    const Session session(device(), model);
    const Array gradients(device(), SessionState::of(session)->values().shape),
        totals(device(), {2});
    const auto batches = example_batches(sequence_examples(4), {.batch_size = 5});
    BatchRunner runner(session, *batches, {0, 5}, {.gradients = gradients.tensor()},
                       totals.tensor());
    runner.run_next();
    const auto& nodes = runner.recorder().nodes();
    EXPECT_EQ(
        std::ranges::count(nodes, Op::linear, [](const Node& node) { return node.origin.op; }),
        is_hidden ? 0 : 2);
    return download(gradients.tensor());
  };
  EXPECT_TRUE(all_close(gradients_of(false), as_doubles(gradients_of(true))));
}

TEST_P(DeviceTest, APredictionIsTheSameAtAnyBatchSizeOrderAndPadding) {
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  const SequenceTask model(
      {.cell = Cell::lstm, .input_size = 3, .hidden_size = 4, .bidirectional = true});
  const Session session(device(), model, 1);
  const BatchFunction function = [&](Tape& tape, const Batch& batch) {
    return model.outputs(tape, batch);
  };
  const Dataset examples = sequence_examples(5);
  const Dataset together = session.predict(examples, function),
                in_twos = session.predict(examples, function, 2);
  Predictor alone = Predictor::of_batches(session, function);
  for (const std::int64_t i : {3, 0, 2}) {
    // One step more than it needs, which holds NaN.
    const std::vector<std::int32_t> length{
        static_cast<std::int32_t>(examples.integers("resets", i).size())};
    std::vector<float> frames = to_floats(as_doubles(examples.floats("frames", i)));
    std::vector<std::int32_t> resets(examples.integers("resets", i).begin(),
                                     examples.integers("resets", i).end());
    frames.resize(frames.size() + 2, std::nanf(""));
    resets.push_back(1);
    Inputs inputs{{"frames", {{length[0] + 1, 1, 2}, frames}},
                  {"resets", {{length[0] + 1, 1}, resets}}};
    for (auto& input : inputs) input.second.lengths = length;
    Results padded = alone.run_named(inputs);
    EXPECT_EQ(padded.at("levels").values.back(), 0);
    padded.at("levels").values.pop_back();
    for (const char* name : {"logits", "levels"}) {
      EXPECT_TRUE(all_close(padded.at(name).values, as_doubles(together.floats(name, i)))) << name;
      EXPECT_TRUE(all_close(padded.at(name).values, as_doubles(in_twos.floats(name, i)))) << name;
    }
  }
  const Metrics whole = session.evaluate(*example_batches(examples, {.batch_size = 5}));
  for (const auto& [name, mean] : session.evaluate(*example_batches(examples, {.batch_size = 3}))) {
    EXPECT_NEAR(mean.value(), whole.at(name).value(), 1e-5) << name;
    EXPECT_EQ(mean.count, whole.at(name).count) << name;
  }
  EXPECT_EQ(whole.at("accuracy").count, 5);
}

TEST_P(DeviceTest, CarriedStateLeaksIntoNoOtherExampleAndObeysResets) {
  const Recurrent rnn({.cell = Cell::gru,
                       .input_size = 2,
                       .hidden_size = 3,
                       .initial_state = InitialState::carried});
  const Session session(device(), rnn, 1);
  const BatchFunction function = [&](Tape& tape, const Batch& batch) {
    return Outputs{{"y", rnn(tape, batch["frames"], {.resets = batch["resets"]}).y}};
  };
  const Dataset examples = sequence_examples(3, 4);
  const Dataset in_twos = session.predict(examples, function, 2);
  Predictor stepped = Predictor::of_batches(session, function);
  std::vector<float> y;
  for (std::size_t t = 0; t < 4; ++t) {
    const Results step =
        stepped.step_named({{"frames", {{1, 1, 2}, examples.floats("frames", 2).subspan(2 * t, 2)}},
                            {"resets", {{1, 1}, examples.integers("resets", 2).subspan(t, 1)}}});
    y.insert(y.end(), step.at("y").values.begin(), step.at("y").values.end());
  }
  EXPECT_TRUE(all_close(y, as_doubles(in_twos.floats("y", 2))));
}

TEST_P(DeviceTest, OnlyTheIdsWithinGivenLengthsMustBeKnown) {
  const Embedding table(3, 2);
  const Session session(device(), table, 1);
  Predictor predictor = Predictor::of_batches(session, [&](Tape& tape, const Batch& batch) {
    const Var ids = tape.with_lengths(tape.slice(batch["ids"], 0, 1), batch["counts"]);
    return Outputs{{"sum", tape.sum(table(tape, ids), 0)}};
  });
  const auto sums = [&](const std::vector<std::int32_t>& ids) {
    const std::vector<std::int32_t> counts{2, 1};
    Inputs inputs{{"ids", {{3, 2}, ids}}, {"counts", {{2}, counts}}};
    inputs.at("counts").is_sequence = false;
    return predictor.run_named(inputs).at("sum").values;
  };
  EXPECT_EQ(sums({9, 9, 1, 2, 0, -1}), sums({0, 0, 1, 2, 0, 1}));
  EXPECT_THAT(input_refusal([&] { sums({0, 0, 1, 2, -1, 0}); }), HasSubstr("the id -1"));
}

TEST_P(DeviceTest, AMaskLinesUpWithStepsAndStreamsThatWereFlattenedAndRestored) {
  const Module nothing;
  const Session session(device(), nothing);
  // A lambda of any argument is a plain function, as it was before there were others.
  Predictor predictor(session, [](Tape& tape, const auto& x) {
    const Var restored = tape.reshape(tape.reshape(x, {x.shape().elements()}), x.shape());
    return tape.where(tape.sum(x, 2), restored, 7);
  });
  const std::vector<float> x{1, -1, 2, 3, 4, 5, 6, -6};
  EXPECT_THAT(predictor.run({{2, 2, 2}, x}).values, ::testing::ElementsAre(7, 7, 2, 3, 4, 5, 7, 7));
}

TEST_P(DeviceTest, AScanTakesIdsWithOrWithoutLengthsAndASingleStep) {
  using ::testing::ElementsAre;
  const Module nothing;
  Predictor digits(Session(device(), nothing), [](Tape& tape, const Var& ids) {
    const auto append = [&](const Var& digit, const Var& number) {
      return tape.add(tape.scale(number, 10), tape.unsqueeze(tape.to_float(digit), -1));
    };
    return tape.scan(ids, tape.constant(9), append, /*reversed=*/true).last;
  });
  const std::vector<std::int32_t> ids{1, 2, 3, 4}, lengths{1, 0, 1, 1};
  EXPECT_THAT(digits.run({{2, 2}, ids}).values, ElementsAre(931, 942));
  Input one_step{{1, 4}, ids};
  one_step.lengths = lengths;
  EXPECT_THAT(digits.run(one_step).values, ElementsAre(91, 9, 93, 94));
}

/// The first example's labels cannot fit in its one step.
struct Transcriber : Model {
  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.ctc(output(tape, batch["frames"]), batch["labels"]);
  }

  const Linear& output = add<Linear>("output", 1, 3);
};

TEST_P(DeviceTest, OneImpossibleExampleDoesNotMakeSoundWeightsDiverged) {
  const std::vector<std::vector<float>> frames{{1}, {1, 2, 3}, {3, 2, 1}};
  const std::vector<std::vector<std::int32_t>> labels(3, {1, 2});
  const auto batches =
      example_batches(Dataset().add_sequences("frames", frames, 1).add_sequences("labels", labels),
                      {.batch_size = 1, .shuffle = false});
  Runtime runtime{.device = GetParam().open(Precision::fp32)};
  const Transcriber model;
  const TrainerOptions options{.epochs = 2, .host = {.print_to_stderr = false}};
  EXPECT_TRUE(Trainer(runtime, model, *batches, nullptr, options).run().finished);
}

struct WeightedLevels : Model {
  Loss forward(Tape& tape, const Batch& batch) const override {
    return tape.squared_error(output(tape, tape.unsqueeze(batch["x"], 1)), batch["x"],
                              batch["weight"]);
  }

  const Linear& output = add<Linear>("output", 1, 1);
};

TEST_P(DeviceTest, StepsWithNothingToCountChangeNoWeightAndDoNotEndTheRun) {
  const auto values_after = [&](std::size_t masked) {
    std::vector<float> weights(masked + 2);
    weights.front() = weights.back() = 1;
    const auto batches = example_batches(
        Dataset().add("x", std::vector<float>(weights.size(), 2)).add("weight", weights),
        {.batch_size = 1, .shuffle = false});
    Runtime runtime{.device = GetParam().open(Precision::fp32)};
    const WeightedLevels model;
    Trainer trainer(runtime, model, *batches, nullptr,
                    {.epochs = 1,
                     .optimizer = {.weight_decay = 0.5, .schedule = Schedule::constant},
                     .host = {.print_to_stderr = false}});
    EXPECT_TRUE(trainer.run().finished);
    return all_values(trainer.session());
  };
  EXPECT_EQ(values_after(30), values_after(0));
}

struct SequenceRun {
  std::vector<float> train(const std::string& name, std::optional<std::int64_t> max_steps = {}) {
    options.checkpoints.folder = folder / name;
    options.max_steps = max_steps;
    const auto training = example_batches(sequence_examples(examples),
                                          {.batch_size = 2, .group_by_length = "frames"});
    Trainer trainer(runtime, model, *training, nullptr, options);
    trainer.run();
    return all_values(trainer.session());
  }

  Runtime runtime;
  SequenceTask model{{.cell = Cell::gru, .input_size = 3, .hidden_size = 2, .dropout = 0.2}};
  TrainerOptions options{.epochs = 2, .host = {.print_to_stderr = false}};
  int examples = 5;
  TempDir folder;
};

TEST_P(DeviceTest, ExamplesResumeInMidEpochToTheBitsOfAnUnbrokenRun) {
  SequenceRun run{{.device = GetParam().open(Precision::fp32)}};
  run.options.optimizer = {.learning_rate = 0.1, .method = Optimizer::sgd, .momentum = 0.9};
  const std::vector<float> unbroken = run.train("unbroken");
  EXPECT_NE(run.train("stopped", 4), unbroken);
  EXPECT_EQ(run.train("stopped"), unbroken);

  run.examples = 6;
  EXPECT_THAT([&] { run.train("stopped"); },
              ::testing::ThrowsMessage<Error>(HasSubstr("other data")));
  run.options.optimizer = {};
  EXPECT_THAT(input_refusal([&] { run.train("stopped"); }), HasSubstr("trained with SGD"));
}

TEST_P(DeviceTest, FrozenParametersStayEvenWithMomentsAndWeightDecay) {
  SequenceRun run{{.device = GetParam().open(Precision::fp32)}};
  run.options.optimizer.weight_decay = 0.5;
  const std::vector<float> before = run.train("run", 1);
  run.options.optimizer.frozen = {"rnn", "norm/bias"};
  const std::vector<float> after = run.train("run", 2);
  const Layout layout(run.model);
  for (const Layout::Entry& entry : layout.entries()) {
    EXPECT_EQ(std::equal(&before[entry.offset], before.data() + entry.end, &after[entry.offset]),
              entry.path.starts_with("rnn/") || entry.path == "norm/bias")
        << entry.path;
  }
  run.options.optimizer.frozen = {"rn"};
  EXPECT_THAT(input_refusal([&] { run.train("run"); }), HasSubstr("'rn' is to be frozen"));
}

}  // namespace
}  // namespace cairnn::testing
