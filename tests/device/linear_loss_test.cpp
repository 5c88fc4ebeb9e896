// An output layer fused with its softmax loss, against plain loops: the kernel, and then the tape.

#include "cairnn/core/linear_loss.h"

#include <cmath>
#include <limits>

#include "device/device_suite.h"
#include "session/session_state.h"

namespace cairnn::testing {
namespace {

class LinearSoftmaxTest : public DeviceTest {
 protected:
  struct Sizes {
    std::int64_t rows, inputs, classes;
    std::int64_t block = 1 << 20;  ///< the most rows at once
  };

  /// With gaps, it has weights, and leaves out some rows by those and some by their targets.
  LinearLossValues random_values(const Sizes& sizes, bool has_gaps) {
    LinearLossValues values{random(sizes.rows * sizes.inputs),
                            random(sizes.classes * sizes.inputs, 4 / std::sqrt(sizes.inputs)),
                            random(sizes.classes, 3), random_ids(sizes.rows, sizes.classes)};
    values.targets.front() = 0;
    values.targets.back() = static_cast<std::int32_t>(sizes.classes - 1);
    if (has_gaps) values.weights = random(sizes.rows, 2);
    for (std::int64_t row = 1; has_gaps && row < sizes.rows; ++row) {
      if (row % 7 == 3) values.targets[row] = -1;
      if (row % 11 == 5) values.weights[row] = 0;
    }
    return values;
  }

  /// dweight and dbias start as the weight and the bias, to show that they are added to.
  LinearLoss upload_problem(const Sizes& sizes, const LinearLossValues& values) {
    const Shape x{sizes.rows, sizes.inputs}, weight{sizes.classes, sizes.inputs};
    return {.x = upload(values.x, x),
            .weight = upload(values.weight, weight),
            .bias = upload(values.bias, {sizes.classes}),
            .targets = upload(values.targets, {sizes.rows}),
            .weights = values.weights.empty() ? Tensor{} : upload(values.weights, {sizes.rows}),
            .totals = blank({2}),
            .dx = blank(x),
            .dweight = upload(values.weight, weight),
            .dbias = upload(values.bias, {sizes.classes}),
            .most_logits = sizes.block * sizes.classes};
  }

  void expect_solved(const LinearLoss& problem, const LinearLossValues& values,
                     double tolerance = kSumBound) {
    SCOPED_TRACE(problem.x.shape.to_string() + " by " + problem.weight.shape.to_string());
    kernels().linear_softmax_loss(problem);
    Doubles dweight = values.weight, dbias = values.bias;
    const LinearLossSolution expected = linear_loss(values, 1, dweight, dbias);
    const std::vector<float> totals = download(problem.totals);
    EXPECT_TRUE(all_close({totals[0]}, {expected.loss}, tolerance));
    EXPECT_TRUE(all_close({totals[1]}, {expected.count}, kPointwiseBound));
    const auto expect = [&](const char* name, const Tensor& tensor, const Doubles& wanted) {
      if (!tensor) return;
      EXPECT_TRUE(all_close(download(tensor), wanted, tolerance)) << name;
    };
    expect("dx", problem.dx, expected.dx);
    expect("dweight", problem.dweight, dweight);
    expect("dbias", problem.dbias, dbias);
    release_tensors();
  }
};

INSTANTIATE_TEST_SUITE_P(On, LinearSoftmaxTest, ::testing::ValuesIn(devices_under_test()),
                         [](const auto& each) { return each.param.name; });

TEST_P(LinearSoftmaxTest, MatchesPlainLoopsOverSeveralBlocksAndAPartialOne) {
  // On the CPU, threads share the rows of the first few, the classes of the last, and both between.
  for (const Sizes& sizes :
       {Sizes{1, 1, 1}, {21, 531, 7}, {77, 70, 65, 16}, {71, 33, 531, 32}, {19, 9, 2100, 16}}) {
    for (const bool has_gaps : {false, true}) {
      const LinearLossValues values = random_values(sizes, has_gaps);
      expect_solved(upload_problem(sizes, values), values);
    }
  }
}

TEST_P(LinearSoftmaxTest, TakesMoreRowsThanTheCpusLargestBlock) {
  const Sizes sizes{1100, 3, 5};
  const LinearLossValues values = random_values(sizes, true);
  expect_solved(upload_problem(sizes, values), values);
}

TEST_P(LinearSoftmaxTest, MatchesPlainLoopsInBf16) {
  if (!reopen(Precision::bf16)) GTEST_SKIP() << "this device has no bf16";
  for (const Sizes& sizes : {Sizes{39, 71, 65, 16}, {37, 19, 531, 16}}) {
    const LinearLossValues values = random_values(sizes, true);
    expect_solved(upload_problem(sizes, values), values, kBf16ProductBound);
  }
}

TEST_P(LinearSoftmaxTest, GivesOnlyTheGradientsThatAreAskedFor) {
  const Sizes sizes{21, 19, 531, 16};
  constexpr std::array kGradients{&LinearLoss::dx, &LinearLoss::dweight, &LinearLoss::dbias};
  for (std::size_t wanted = 0; wanted <= kGradients.size(); ++wanted) {
    LinearLossValues values = random_values(sizes, false);
    if (wanted == 0) std::ranges::fill(values.bias, 0);
    LinearLoss problem = upload_problem(sizes, values);
    if (wanted == 0) problem.bias = {};
    for (std::size_t k = 0; k < kGradients.size(); ++k) {
      if (k != wanted) problem.*kGradients[k] = {};
    }
    expect_solved(problem, values);
  }
}

TEST_P(LinearSoftmaxTest, WithNoRowToCountGivesZerosAndAddsNothing) {
  const Sizes sizes{5, 3, 7};
  LinearLossValues values = random_values(sizes, false);
  std::ranges::fill(values.targets, -1);
  expect_solved(upload_problem(sizes, values), values, 0);
}

TEST_P(LinearSoftmaxTest, ABiasOfMinusInfinityRulesClassesOutAndANanReachesTheLoss) {
  // A GPU has another kernel for rows as wide as the second's.
  for (const Sizes& sizes : {Sizes{21, 19, 531}, {2, 3, 2100}}) {
    LinearLossValues values = random_values(sizes, false);
    std::fill_n(values.bias.begin(), 300, -std::numeric_limits<double>::infinity());
    for (std::int32_t& target : values.targets) target = 300 + target % 231;
    LinearLoss problem = upload_problem(sizes, values);
    problem.dbias = {};
    expect_solved(problem, values);

    for (const double bad : {std::nan(""), std::numeric_limits<double>::infinity()}) {
      values.bias[140] = bad;
      problem = upload_problem(sizes, values);
      kernels().linear_softmax_loss(problem);
      EXPECT_FALSE(std::isfinite(download(problem.totals)[0])) << bad;
    }
  }
}

TEST_P(LinearSoftmaxTest, RepeatsItsBitsAfterOtherWork) {
  const Sizes sizes{40, 33, 531, 16};
  const LinearLossValues values = random_values(sizes, true), others = random_values(sizes, false);
  std::vector<std::vector<std::vector<float>>> results;
  for (const LinearLossValues* each : {&values, &others, &values}) {
    const LinearLoss problem = upload_problem(sizes, *each);
    kernels().linear_softmax_loss(problem);
    results.push_back({download(problem.totals), download(problem.dx), download(problem.dweight),
                       download(problem.dbias)});
  }
  EXPECT_TRUE(results[0] == results[2]);
}

constexpr std::int64_t kHeadSteps = 5, kHeadStreams = 3, kHeadInputs = 6, kHeadClasses = 11;

struct HeadValues : Module {
  const Parameter& x = add_parameter("x", {kHeadSteps, kHeadStreams, kHeadInputs}, Init::zeros);
  const Parameter& weight = add_parameter("weight", {kHeadClasses, kHeadInputs}, Init::zeros);
  const Parameter& bias = add_parameter("bias", {kHeadClasses}, Init::zeros);
};

struct HeadVars {
  Var x, weight, bias, targets, weights;

  Var logits(Tape& tape) const { return tape.linear(x, weight, bias); }
  Loss loss(Tape& tape, const Var& of) const { return tape.cross_entropy(of, targets, weights); }
  Loss loss(Tape& tape) const { return loss(tape, logits(tape)); }
};

/// Each comes to `factor` times the layer's mean loss.
struct HeadCase {
  const char* name;
  double factor;
  bool holds_logits;
  Loss (*record)(Tape&, HeadVars);
  bool freezes_weight = false;
};

constexpr HeadCase kHeadCases[] = {
    {"plain", 1, false, [](Tape& tape, HeadVars head) { return head.loss(tape); }},
    {"frozen", 1, false, [](Tape& tape, HeadVars head) { return head.loss(tape); }, true},
    {"scaled", -0.5, false, [](Tape& tape, HeadVars head) { return -0.5 * head.loss(tape); }},
    {"a sum", 3.25, false,
     [](Tape& tape, HeadVars head) { return 3 * head.loss(tape) + 0.25 * head.loss(tape); }},
    {"a computed weight", 1, false,
     [](Tape& tape, HeadVars head) {
       head.weight = tape.scale(tape.add(head.weight, head.weight), 0.5);
       return head.loss(tape);
     }},
    {"beside a metric", 1, false,
     [](Tape& tape, HeadVars head) {
       tape.metric("again", head.loss(tape));
       return head.loss(tape);
     }},
    {"logits that are read later", 1, true,
     [](Tape& tape, HeadVars head) {
       const Var logits = head.logits(tape);
       Loss loss = head.loss(tape, logits);
       tape.accuracy("accuracy", logits, head.targets);
       return loss;
     }},
    {"logits of two losses", 3, true,
     [](Tape& tape, HeadVars head) {
       const Var logits = head.logits(tape);
       return head.loss(tape, logits) + 2 * head.loss(tape, logits);
     }},
};

TEST_P(LinearSoftmaxTest, TheTapeFusesUnlessTheLogitsAreReadAndGivesTheSameEitherWay) {
  const std::vector<std::int32_t> lengths{2, 4, 1};
  LinearLossValues values =
      random_values({kHeadSteps * kHeadStreams, kHeadInputs, kHeadClasses}, true);
  Doubles spoiled_x = values.x;
  const std::vector<std::int32_t> all_targets = values.targets;
  for (std::int64_t row = 0; row < kHeadSteps * kHeadStreams; ++row) {
    if (row / kHeadStreams < lengths[row % kHeadStreams]) continue;
    values.targets[row] = -1;
    std::fill_n(spoiled_x.begin() + row * kHeadInputs, kHeadInputs, std::nan(""));
  }
  const HeadValues model;
  Session session(device(), model);
  session.set_parameter("x", to_floats(spoiled_x));
  session.set_parameter("weight", to_floats(values.weight));
  session.set_parameter("bias", to_floats(values.bias));
  const SessionState& state = *SessionState::of(session);

  for (const HeadCase& each : kHeadCases) {
    SCOPED_TRACE(each.name);
    const Array gradients(device(), state.values().shape), totals(device(), {2});
    RecorderOptions options{.streams = kHeadStreams, .gradients = gradients.tensor()};
    if (each.freezes_weight) options.frozen = {&model.weight};
    Recorder recorder(device(), state.layout, state.weights, options);
    Tape tape = recorder.tape();
    const auto input = [&](const char* name, const auto& host, const Shape& shape, DType dtype) {
      const Var var = recorder.input(name, shape, dtype, {shape.rank() - 1});
      write(recorder.value(var), host.data(), host.size() * sizeof host[0]);
      return var;
    };
    const Shape rows{kHeadSteps, kHeadStreams};
    const Var steps = input("lengths", lengths, {kHeadStreams}, DType::i32);
    recorder.finish(
        each.record(
            tape, {tape.with_lengths(tape.parameter(model.x), steps), tape.parameter(model.weight),
                   tape.parameter(model.bias), input("targets", all_targets, rows, DType::i32),
                   input("weights", to_floats(values.weights), rows, DType::f32)}),
        totals.tensor());
    EXPECT_EQ(std::ranges::any_of(
                  recorder.nodes(),
                  [](const Node& node) { return node.origin.op == Op::linear && node.value; }),
              each.holds_logits);

    // Batches add up, as under update_cycle. On a GPU the second is a replay.
    recorder.run();
    recorder.run();
    const std::vector<float> sums = download(totals.tensor());
    Doubles dweight(values.weight.size()), dbias(values.bias.size());
    const double count = linear_loss(values, 0, dweight, dbias).count;
    const LinearLossSolution expected =
        linear_loss(values, each.factor * sums[1] / count, dweight, dbias);
    if (each.freezes_weight) std::ranges::fill(dweight, 0);
    const auto gradient_of = [&](const Parameter& parameter) {
      return download(state.layout.view(gradients.tensor(), parameter));
    };
    EXPECT_TRUE(all_close({sums[0] / sums[1]}, {each.factor * expected.loss / count}));
    EXPECT_TRUE(all_close(gradient_of(model.x), expected.dx));
    EXPECT_TRUE(all_close(gradient_of(model.weight), dweight));
    EXPECT_TRUE(all_close(gradient_of(model.bias), dbias));
  }
}

}  // namespace
}  // namespace cairnn::testing
