#include <gmock/gmock.h>

#include <numeric>

#include "cairnn/core/error.h"
#include "cairnn/nn/layers.h"
#include "device/device_suite.h"
#include "graph/recorder.h"

namespace cairnn::testing {
namespace {

constexpr std::int64_t kTapeSteps = 3;
constexpr std::int64_t kTapeStreams = 2;
constexpr std::int64_t kTapeSymbols = 7;

/// a * b, as a user would write it on any device.
class OwnProduct : public Operation {
 public:
  void forward(Device& device, Stream&, std::span<const Tensor> in, const Tensor& y) override {
    device.kernels().binary(Binary::multiply, in[0], in[1], y);
  }
  void backward(Device& device, Stream&, std::span<const Tensor> in, const Tensor&,
                const Tensor& dy, std::span<const Tensor> dx) override {
    device.kernels().binary(Binary::multiply, dy, in[1], dx[0]);
    device.kernels().binary(Binary::multiply, dy, in[0], dx[1]);
  }
};

/// Every operation, with values that are used twice and weights that are tied.
class EveryOperation : public Module {
 public:
  EveryOperation(Cell cell, std::int64_t hidden, double dropout)
      : embedding_(add<Embedding>("embedding", kTapeSymbols, 5)),
        rnn_(add<Rnn>("rnn", RnnOptions{cell, 5, hidden, 2, dropout, dropout})),
        merge_(add<Linear>("merge", hidden + 5, 5)) {
    add_parameter("never_used", {3}, Init::ones);
  }

  Loss forward(Tape& tape, const Var& ids, const Var& targets) const {
    const Var x = embedding_(tape, ids);
    const Var merged = merge_(tape, tape.concat({rnn_(tape, x), tape.scale(x, -0.5)}));
    const Var gated = tape.binary(Binary::multiply, tape.unary(Unary::sigmoid, merged),
                                  tape.unary(Unary::tanh, x));
    const Var squared = tape.apply(std::make_unique<OwnProduct>(), {merged, merged});
    const Var sum = tape.binary(Binary::subtract, tape.add(tape.add(x, x), gated),
                                tape.unary(Unary::relu, squared));
    return tape.softmax_loss(tape.linear(sum, tape.parameter(embedding_.weight())), targets);
  }

 private:
  const Embedding& embedding_;
  const Rnn& rnn_;
  const Linear& merge_;
};

/// EveryOperation recorded for training on one fixed batch.
struct RecordedPass {
  RecordedPass(Device& device, Cell cell, std::int64_t hidden, double dropout,
               std::function<void(const Tensor&)> on_gradients = {})
      : module(cell, hidden, dropout),
        layout(module),
        weights{.values = Array(device, {layout.elements()})},
        gradients(device, {layout.elements()}),
        totals(device, {2}),
        recorder(device, layout, weights,
                 {.streams = kTapeStreams,
                  .gradients = gradients.tensor(),
                  .on_gradients = std::move(on_gradients)}) {
    const auto ids = [&](const char* name, const std::vector<std::int32_t>& values) {
      const Var var = recorder.input(name, {kTapeSteps, kTapeStreams}, DType::i32, {1});
      device.compute_stream().upload(recorder.value(var).data, values.data(), values.size() * 4);
      return var;
    };
    Tape tape = recorder.tape();
    recorder.finish(module.forward(tape, ids("inputs", {1, 6, 0, 1, 3, 4}),
                                   ids("targets", {0, 1, 3, -1, 5, 2})),
                    totals.tensor());
  }

  void run(const std::vector<float>& values, std::uint32_t batch_count = 0) {
    Stream& stream = recorder.device().compute_stream();
    stream.upload(weights.values.tensor().data, values.data(), values.size() * 4);
    ++weights.version;
    for (const Array* each : {&gradients, &totals}) {
      stream.zero(each->tensor().data, each->tensor().bytes());
    }
    recorder.zero_carried();
    recorder.run(batch_count);
  }

  EveryOperation module;
  Layout layout;
  Weights weights;
  Array gradients;
  Array totals;
  Recorder recorder;
};

TEST_P(DeviceTest, TapeGradientsAgreeWithFiniteDifferences) {
  // A difference magnifies the loss's error fiftyfold, which an approximate tanh cannot bear.
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  for (const Cell cell : kAllCells) {
    // A norm over three values bends too sharply for the step below.
    const std::int64_t hidden = describe(cell).vectors.empty() ? 3 : 9;
    RecordedPass pass(device(), cell, hidden, cell == Cell::gru ? 0.0 : 0.25);
    const std::vector<float> values = to_floats(random(pass.layout.elements(), 0.7));
    pass.run(values);
    const std::vector<float> gradients = download(pass.gradients.tensor());
    for (const Layout::Entry& entry : pass.layout.entries()) {
      // The loss is near 10, so fp32 knows it to about 1e-6. A difference of the fourth order
      // allows a step at which that makes 5e-5, a tenth of the bound.
      constexpr double kStep = 2e-2;
      const Doubles direction = random(entry.parameter->shape.elements());
      const auto loss_at = [&](double distance) {
        std::vector<float> moved = values;
        for (std::size_t i = 0; i < direction.size(); ++i) {
          moved[entry.offset + i] += static_cast<float>(distance * direction[i]);
        }
        pass.run(moved);
        return download(pass.totals.tensor())[0];
      };
      const double slope = std::inner_product(direction.begin(), direction.end(),
                                              gradients.begin() + entry.offset, 0.0);
      const auto chord = [&](double step) { return (loss_at(step) - loss_at(-step)) / (2 * step); };
      EXPECT_NEAR((4 * chord(kStep) - chord(2 * kStep)) / 3, slope, 5e-4 + 3e-3 * std::abs(slope))
          << entry.path << " of cell " << static_cast<int>(cell);
    }
  }
}

TEST_P(DeviceTest, TapeDrawsNewMasksForEachBatchCountAndOnlyThen) {
  RecordedPass pass(device(), Cell::lstm, 9, 0.5);
  const std::vector<float> values = pass.layout.initial_values(1);
  std::vector<std::vector<float>> seen;
  // On a GPU the first run is direct and the others are replays.
  for (const std::uint32_t batch_count : {4, 5, 4}) {
    pass.run(values, batch_count);
    seen.push_back(download(pass.gradients.tensor()));
  }
  EXPECT_NE(seen[0], seen[1]);
  EXPECT_EQ(seen[0], seen[2]);
}

TEST_P(DeviceTest, TapeAnnouncesEachGradientOnceAndOnlyWhenItIsFinal) {
  if (!device().is_host()) GTEST_SKIP() << "announcing is the same code for every device";
  std::vector<std::pair<Tensor, std::vector<float>>> announced;
  RecordedPass pass(device(), Cell::lstm, 260, 0,
                    [&](const Tensor& range) { announced.emplace_back(range, download(range)); });
  pass.run(pass.layout.initial_values(1));

  std::vector<int> times(pass.layout.elements());
  for (const auto& [range, then] : announced) {
    EXPECT_TRUE(then == download(range));
    const auto offset = range.as() - pass.gradients.tensor().as();
    for (std::int64_t i = 0; i < range.elements(); ++i) ++times[offset + i];
  }
  EXPECT_EQ(std::count(times.begin(), times.end(), 1), pass.layout.elements());
  EXPECT_GE(announced.size(), 3U) << "each large layer should be sent as soon as it is done";
}

TEST_P(DeviceTest, AStackIsCutUpOnlyWhereThatLosesNoOverlap) {
  for (const Cell cell : kAllCells) {
    const std::size_t plans = device().is_host() || describe(cell).torch_module.empty() ? 2 : 1;
    EXPECT_EQ(RecordedPass(device(), cell, 3, 0).recorder.rnn_plans().size(), 1U);
    EXPECT_EQ(RecordedPass(device(), cell, 3, 0.5).recorder.rnn_plans().size(), plans);
    EXPECT_EQ(RecordedPass(device(), cell, 3, 0, [](const Tensor&) {}).recorder.rnn_plans().size(),
              plans);
  }
}

TEST_P(DeviceTest, TapeErrorsNameTheOperationAndTheShapes) {
  using ::testing::HasSubstr;
  using ::testing::ThrowsMessage;
  const Rnn rnn({.input_size = 4, .hidden_size = 3});
  const Layout layout(rnn);
  const Weights weights{.values = Array(device(), {layout.elements()})};
  Recorder recorder(device(), layout, weights, {.streams = 2});
  Tape tape = recorder.tape();
  const Var x = recorder.input("x", {5, 2, 4}, DType::f32, {1});
  const Var wide = recorder.input("wide", {5, 2, 6}, DType::f32, {1});

  EXPECT_THAT([&] { tape.add(x, wide); },
              ThrowsMessage<InputError>(HasSubstr("got f32 [5, 2, 4], f32 [5, 2, 6]")));
  EXPECT_THAT([&] { rnn(tape, wide); }, ThrowsMessage<InputError>(HasSubstr("of 6 features")));
  EXPECT_THAT([&] { tape.dropout(x, 1); }, ThrowsMessage<InputError>(HasSubstr("below 1")));
  EXPECT_THAT([&] { Linear(4, 2)(tape, x); },
              ThrowsMessage<InputError>(HasSubstr("not the model's")));
  rnn(tape, x);
  EXPECT_THAT([&] { rnn(tape, x); }, ThrowsMessage<InputError>(HasSubstr("used twice")));
}

}  // namespace
}  // namespace cairnn::testing
