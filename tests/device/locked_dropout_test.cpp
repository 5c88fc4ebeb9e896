#include <gmock/gmock.h>

#include "cairnn/core/error.h"
#include "cairnn/nn/layers.h"
#include "device/device_suite.h"
#include "graph/recorder.h"

namespace cairnn::testing {
namespace {

TEST_P(DeviceTest, LockedDropoutGivesEveryStepItsSequencesMaskAtEachPlace) {
  constexpr std::int64_t kSteps = 5, kStreams = 2, kWidth = 19, kLayers = 3, kBatch = 4;
  constexpr double kRate = 0.2;
  ASSERT_TRUE(reopen(Precision::fp32, "standard"));
  const Rnn rnn({.cell = Cell::rnn_relu,
                 .input_size = kWidth,
                 .hidden_size = kWidth,
                 .layers = kLayers,
                 .dropout = kRate,
                 .locked_dropout = true});
  const Layout layout(rnn);
  // Each layer passes a positive input on unchanged, so the output shows the product of all masks.
  std::vector<float> values(layout.elements());
  for (const Layout::Entry& entry : layout.entries()) {
    if (!entry.path.starts_with("weight_ih")) continue;
    for (std::int64_t i = 0; i < kWidth; ++i) values[entry.offset + i * kWidth + i] = 1;
  }
  const Weights weights{.values = Array(device(), {layout.elements()})};
  device().compute_stream().upload(weights.values.tensor().data, values.data(), values.size() * 4);
  const Array gradients(device(), {layout.elements()}), totals(device(), {2});
  const RecorderOptions options{
      .streams = kStreams, .gradients = gradients.tensor(), .seed = 3, .first_stream = 6};

  Recorder recorder(device(), layout, weights, options);
  Tape tape = recorder.tape();
  const std::vector<float> ones(kSteps * kStreams * kWidth, 1);
  const Var x = tape.constant({kSteps, kStreams, kWidth}, ones);
  const Var y = rnn(tape, tape.locked_dropout(x, kRate));
  recorder.finish(tape.mean_loss(y), totals.tensor());
  recorder.zero_carried();
  recorder.run(kBatch);

  // A second tape draws the same keys: the input's, and one for each layer.
  Recorder keys(device(), layout, weights, options);
  Doubles expected(ones.size(), 1);
  for (int place = 0; place <= kLayers; ++place) {
    const DropoutMask mask = keys.next_mask(kRate, options.first_stream);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const bool kept = is_kept(mask, kBatch, /*step=*/0, i / kWidth % kStreams, i % kWidth);
      expected[i] *= kept ? 1 / (1 - kRate) : 0;
    }
  }
  EXPECT_TRUE(all_close(download(recorder.value(y)), expected));
}

TEST_P(DeviceTest, LockedDropoutNeedsItsStepsFirstAndDoesNothingOutsideTraining) {
  const Linear unused(1, 1);
  const Layout layout(unused);
  const Weights weights{.values = Array(device(), {layout.elements()})};
  for (const std::int64_t streams : {1, 2}) {
    Recorder recorder(device(), layout, weights, {.streams = streams});
    Tape tape = recorder.tape();
    const Var x = recorder.input("x", {5, streams, 4}, DType::f32, {1});

    EXPECT_EQ(Recorder::index_of(tape.locked_dropout(x, 0.5)), Recorder::index_of(x));
    EXPECT_THAT(
        [&] { tape.locked_dropout(tape.transpose(x, 0, 1), 0.5); },
        ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("[steps, streams, ...]")));
  }
}

}  // namespace
}  // namespace cairnn::testing
