// Trains the small models of tests/fixtures/cells, which generate.py there made with PyTorch.

#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/rnn_plan.h"
#include "device/device_suite.h"
#include "support/files.h"

namespace cairnn::testing {
namespace {

/// Each line is a name and its values.
std::map<std::string, Doubles> read_cell_fixture(const std::string& cell) {
  std::ifstream file(fixture("cells/" + cell + ".txt"));
  std::map<std::string, Doubles> lines;
  for (std::string line, name; std::getline(file, line);) {
    std::istringstream words(line);
    words >> name;
    lines[name].assign(std::istream_iterator<double>(words), {});
  }
  return lines;
}

/// Cuts a flat buffer into the parameters, in PyTorch's order.
struct FlatModel {
  std::vector<RnnWeights> layers;
  Tensor output_weight, output_bias;

  FlatModel(const RnnSpec& spec, const Tensor& flat) {
    std::int64_t offset = 0;
    const auto next = [&](const Shape& shape) {
      offset += shape.elements();
      return flat.view(offset - shape.elements(), shape);
    };
    const std::int64_t hidden = spec.hidden_size, gates = describe(spec.cell).gates * hidden;
    for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
      layers.push_back({next({gates, layer == 0 ? spec.input_size : hidden}), next({gates, hidden}),
                        next({gates}), next({gates})});
    }
    output_weight = next({spec.input_size, hidden});
    output_bias = next({spec.input_size});
  }
};

TEST_P(DeviceTest, OutputsGradientsAndTenAdamStepsMatchPyTorch) {
  constexpr std::int64_t kSymbols = 4, kHidden = 5, kLayers = 2, kSteps = 4, kStreams = 3;
  const std::array names{"rnn", "lstm", "gru", "gru_reset_before"};
  for (const Cell cell : kAllCells) {
    SCOPED_TRACE(names[static_cast<int>(cell)]);
    const auto expected = read_cell_fixture(names[static_cast<int>(cell)]);
    const Shape flat{std::ssize(expected.at("initial_weights"))};
    const auto zeros = [&](const Shape& shape) { return upload(Doubles(shape.elements()), shape); };
    const AdamUpdate update{.values = upload(expected.at("initial_weights"), flat),
                            .gradients = zeros(flat),
                            .first_moment = zeros(flat),
                            .second_moment = zeros(flat),
                            .tally = upload_struct(StepTally{}),
                            .state = upload_struct(StepState{.learning_rate = 0.01F}),
                            .max_norm = 0.3F};
    const RnnSpec spec{cell, kSymbols, kHidden, kLayers, kSteps, kStreams, true, true};
    const FlatModel weights(spec, update.values), gradients(spec, update.gradients);
    const std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    const double tolerance = bound_for(plan->choice(), kTrainingBound);

    const Doubles& text = expected.at("text");
    const Tensor tokens =
        upload(std::vector<std::int32_t>(text.begin(), text.end()), {std::ssize(text)});
    const Tensor inputs = blank({kSteps, kStreams}, DType::i32);
    const Tensor targets = blank(inputs.shape, DType::i32);
    const Tensor y = blank({kSteps, kStreams, kHidden}), dy = blank(y.shape);
    const Tensor logits = blank({kSteps, kStreams, kSymbols}), dlogits = blank(logits.shape);
    const RnnState state{
        zeros({kLayers, kStreams, kHidden}),
        describe(cell).has_cell_state ? zeros({kLayers, kStreams, kHidden}) : Tensor{}};
    std::vector<float> losses, norms;
    for (std::int64_t step = 0; step < 10; ++step) {
      const std::vector<std::int64_t> starts{step * kSteps, step * kSteps + 13, step * kSteps + 26};
      kernels().gather_windows(tokens, upload(starts, {kStreams}, DType::i64), inputs, targets);
      plan->set_weights(weights.layers);
      plan->forward(inputs, state, y);
      kernels().linear(y, weights.output_weight, weights.output_bias, logits);
      kernels().softmax_loss(logits, targets, {update.tally, DType::f32, {2}}, dlogits);
      kernels().linear_backward(y, weights.output_weight, dlogits, dy, gradients.output_weight,
                                gradients.output_bias);
      plan->backward(inputs, y, dy, {}, gradients.layers);
      if (step == 0) {
        EXPECT_TRUE(all_close(download(y), expected.at("first_outputs"), tolerance));
        EXPECT_TRUE(
            all_close(download(update.gradients), expected.at("first_gradients"), tolerance));
      }
      kernels().adam_update(update);
      const StepState after = download_struct(update.state);
      losses.push_back(after.last.loss_sum / after.last.loss_count);
      norms.push_back(after.gradient_norm);
    }
    EXPECT_TRUE(all_close(losses, expected.at("losses"), tolerance));
    EXPECT_TRUE(all_close(norms, expected.at("gradient_norms"), tolerance));
    EXPECT_TRUE(all_close(download(update.values), expected.at("final_weights"), tolerance));
  }
}

}  // namespace
}  // namespace cairnn::testing
