// Runs the small models of tests/fixtures/cells, which the scripts there made with PyTorch.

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
  for (const Cell cell : {Cell::rnn, Cell::lstm, Cell::gru, Cell::gru_reset_before}) {
    SCOPED_TRACE(describe(cell).name);
    const auto expected = read_cell_fixture(std::string(describe(cell).name));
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
    const std::unique_ptr<RnnPass> pass = plan->make_pass();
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
    const RnnCall call{inputs, y, state, state};
    std::vector<float> losses, norms;
    for (std::int64_t step = 0; step < 10; ++step) {
      const std::vector<std::int64_t> starts{step * kSteps, step * kSteps + 13, step * kSteps + 26};
      kernels().gather_windows(tokens, upload(starts, {kStreams}, DType::i64), inputs, targets);
      plan->set_weights(weights.layers);
      pass->forward(call);
      kernels().linear(y, weights.output_weight, weights.output_bias, logits);
      kernels().softmax_loss(logits, targets, {update.tally, DType::f32, {2}}, dlogits);
      kernels().linear_backward(y, weights.output_weight, dlogits, dy, gradients.output_weight,
                                gradients.output_bias);
      pass->backward(call, {.y = dy, .weights = gradients.layers});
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

/// Cuts parameters, or their gradients, that lie end to end in PyTorch's order.
std::vector<LayerValues> cut_layers(const RnnSpec& spec, bool has_bias, const Doubles& flat) {
  std::vector<LayerValues> layers(spec.layers * spec.directions());
  auto next = flat.begin();
  for (std::int64_t i = 0; i < std::ssize(layers); ++i) {
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      const Shape shape = spec.layer(i / spec.directions()).weight_shape(which);
      if (shape.rank() == 0 || (!has_bias && (which == kBiasIh || which == kBiasHh))) continue;
      layers[i][which].assign(next, next + shape.elements());
      next += shape.elements();
    }
  }
  EXPECT_TRUE(next == flat.end());
  return layers;
}

TEST_P(DeviceTest, LayerOptionsAndAllTheirGradientsMatchPyTorch) {
  const auto lines = read_cell_fixture("layers");
  for (const auto& [name, cell] : {std::pair("lstm", Cell::lstm),
                                   {"projected", Cell::lstm},
                                   {"gru", Cell::gru},
                                   {"no_bias", Cell::gru},
                                   {"rnn", Cell::rnn},
                                   {"relu", Cell::rnn_relu},
                                   {"resets", Cell::lstm},
                                   {"layer_norm", Cell::layer_norm_lstm}}) {
    SCOPED_TRACE(name);
    const auto line = [&, prefix = std::string(name) + "."](const char* key) {
      return lines.contains(prefix + key) ? lines.at(prefix + key) : Doubles{};
    };
    const auto integers = [&](const char* key) {
      const Doubles values = line(key);
      return std::vector<std::int32_t>(values.begin(), values.end());
    };
    const std::vector<std::int32_t> sizes = integers("sizes");
    ASSERT_EQ(sizes.size(), 7U);
    const bool has_bias = sizes[6] != 0;
    const RnnSpec spec{cell,
                       sizes[0],
                       sizes[1],
                       sizes[2],
                       sizes[3],
                       sizes[4],
                       false,
                       true,
                       {},
                       "standard",
                       /*bidirectional=*/true,
                       sizes[5],
                       /*ragged=*/true,
                       !line("resets").empty()};
    const RnnProblem problem{spec,
                             cut_layers(spec, has_bias, line("weights")),
                             {},
                             line("x"),
                             integers("lengths"),
                             integers("resets"),
                             line("h0"),
                             line("c0"),
                             line("dy"),
                             line("dh"),
                             line("dc")};
    const RnnSolution expected{line("y"),
                               line("h"),
                               line("c"),
                               line("dx"),
                               line("dh0"),
                               line("dc0"),
                               cut_layers(spec, has_bias, line("dweights"))};
    const std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    const std::unique_ptr<RnnPass> pass = plan->make_pass();
    const UploadedCall uploaded = upload_call(problem);
    plan->set_weights(upload(spec, problem.weights));
    pass->forward(uploaded.call);
    uploaded.backward(*pass);
    expect_results(uploaded, problem, expected, kStrictRnnBound);
  }
}

}  // namespace
}  // namespace cairnn::testing
