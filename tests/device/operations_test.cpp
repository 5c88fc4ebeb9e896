// The tape's operations and losses on a short batch of unequal lengths, whose padding is NaN,
// against PyTorch on each example alone.

#include <gmock/gmock.h>

#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>

#include "device/device_suite.h"
#include "session/batch_inputs.h"
#include "session/session_state.h"
#include "support/files.h"
#include "support/operation_cases.h"
#include "support/refusal.h"

namespace cairnn::testing {
namespace {

const std::map<std::string, Doubles>& operation_fixture() {
  static const auto lines = [] {
    std::ifstream file(fixture("operations/expected.txt"));
    std::map<std::string, Doubles> all{
        {"x_lengths", {3, 5, 1, 9}}, {"m_lengths", {2, 4, 3, 9}}, {"label_lengths", {1, 3, 0, 9}}};
    for (std::string line, name; std::getline(file, line);) {
      std::istringstream words(line);
      words >> name;
      all[name].assign(std::istream_iterator<double>(words), {});
    }
    return all;
  }();
  return lines;
}

/// The fixture's field for `count` streams from `first` on. Its padding is NaN, or an unknown id.
Doubles spoiled(const Field& field, std::int64_t first, std::int64_t count) {
  const Doubles& all = operation_fixture().at(field.name);
  const std::int64_t width = field.features.elements();
  Doubles values;
  for (std::int64_t t = 0; t < std::max<std::int64_t>(field.steps, 1); ++t) {
    for (std::int64_t i = first * width; i < (first + count) * width; ++i) {
      const bool is_padding =
          i / width == 3 ||
          (!field.lengths.empty() && t >= operation_fixture().at(field.lengths)[i / width]);
      values.push_back(!is_padding ? all[t * 4 * width + i]
                                   : (field.dtype == DType::i32 ? 1e6 : std::nan("")));
    }
  }
  return values;
}

struct OperandValues : Module {
  const Parameter& x = add_parameter("x", {5, 4, 4}, Init::zeros);
  const Parameter& m = add_parameter("m", {4, 4, 4}, Init::zeros);
  const Parameter& v = add_parameter("v", {4, 4}, Init::zeros);
  const Parameter& w = add_parameter("w", {4, 4}, Init::zeros);
};

/// The operands on a tape. In training, those that have a gradient are parameters.
struct OperandTape {
  OperandTape(Device& device, std::int64_t streams, bool trains)
      : session(device, model),
        state(*SessionState::of(session)),
        gradients(device, state.values().shape),
        totals(device, {2}),
        recorder(device, state.layout, state.weights,
                 {.streams = streams,
                  .gradients = trains ? gradients.tensor() : Tensor{},
                  .may_be_short = true}),
        inputs(recorder, operand_fields()),
        operands(operands_of(recorder.batch(), tape.parameter(model.w))) {
    session.set_parameter("w", to_floats(operation_fixture().at("w")));
    if (!trains) return;
    for (const Field& field : operand_fields()) {
      if (field.name.size() == 1 && field.name != "t")
        session.set_parameter(field.name, to_floats(spoiled(field, 0, 4)));
    }
    operands.x = tape.with_lengths(tape.parameter(model.x), tape.lengths(operands.x));
    operands.m = tape.with_lengths(tape.parameter(model.m), tape.lengths(operands.m));
    operands.v = tape.add(tape.parameter(model.v), tape.scale(operands.v, 0));
  }

  void fill(std::int64_t first, std::int64_t present, bool is_full) {
    const std::vector<Field> fields = operand_fields();
    for (std::size_t k = 0; k < fields.size(); ++k) {
      const Doubles values = spoiled(fields[k], first, recorder.options().streams);
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (fields[k].dtype == DType::f32) inputs.host()[k].as()[i] = static_cast<float>(values[i]);
        if (fields[k].dtype == DType::i32)
          inputs.host()[k].as<std::int32_t>()[i] =
              is_full ? 3 : static_cast<std::int32_t>(values[i]);
      }
    }
    inputs.upload(present);
  }

  /// A first batch leaves NaN wherever stale values could be read, and makes a GPU's second a
  /// replay.
  void run_short_batch() {
    fill(0, 4, /*is_full=*/true);
    recorder.run();
    for (const Tensor& each : {gradients.tensor(), totals.tensor(), recorder.metric_totals()}) {
      if (each) state.device.compute_stream().zero(each.data, each.bytes());
    }
    fill(0, 3, /*is_full=*/false);
    recorder.run();
  }

  std::vector<float> values_of(const Var& var) {
    return to_host(state.device, recorder.padded(var).filled_whole()).values;
  }

  void expect_gradients(const std::string& name, double divisor) {
    for (const Parameter& each : model.parameters()) {
      const auto found = operation_fixture().find(name + "/" + each.name);
      std::vector<float> actual =
          to_host(state.device, state.layout.view(gradients.tensor(), each)).values;
      for (float& value : actual) value /= static_cast<float>(divisor);
      EXPECT_TRUE(all_close(
          actual, found == operation_fixture().end() ? Doubles(actual.size()) : found->second))
          << "the gradient of " << each.name;
    }
  }

  OperandValues model;
  Session session;
  SessionState& state;
  Array gradients, totals;
  Recorder recorder;
  Tape tape = recorder.tape();
  BatchInputs inputs;
  Operands operands;
};

TEST_P(DeviceTest, OperationsAndTheirGradientsMatchPyTorchWhateverThePaddingHolds) {
  for (const OperationCase& each : operation_cases()) {
    SCOPED_TRACE(each.name);
    OperandTape pass(device(), 4, /*trains=*/true);
    const Var y = each.compute(pass.tape, pass.operands);
    std::vector<float> pattern;
    while (std::ssize(pattern) < y.shape().elements())
      pattern.push_back(std::cos(static_cast<float>(pattern.size())));
    pass.recorder.finish(
        pass.tape.mean_loss(pass.tape.multiply(y, pass.tape.constant(y.shape(), pattern))),
        pass.totals.tensor());
    pass.run_short_batch();
    EXPECT_TRUE(all_close(pass.values_of(y), operation_fixture().at(each.name)));
    pass.expect_gradients(each.name, 1);
  }
}

TEST_P(DeviceTest, OperationsGiveAStreamAloneWhatTheyGiveItInABatch) {
  for (const OperationCase& each : operation_cases()) {
    OperandTape pass(device(), 1, /*trains=*/false);
    const Var y = each.compute(pass.tape, pass.operands);
    pass.recorder.value(y);  // as a predictor asks for its outputs
    pass.fill(0, 1, /*is_full=*/false);
    pass.recorder.run();
    const Doubles& all = operation_fixture().at(each.name);
    const std::int64_t run = y.shape().elements() / (each.stream_axis == 1 ? y.shape()[0] : 1);
    Doubles expected;
    for (auto at = all.begin(); at != all.end(); at += 4 * run)
      expected.insert(expected.end(), at, at + run);
    EXPECT_TRUE(all_close(pass.values_of(y), expected)) << each.name;
  }
}

std::map<std::string, std::function<Loss(Tape&, const Operands&)>> loss_cases() {
  using O = const Operands&;
  // A target that its weight leaves out may be NaN.
  const auto missing = [](Tape& k, O o) { return k.where(o.mask, o.t, std::nan("")); };
  const auto advantages = [](Tape& k, O o) { return k.add(o.mask, k.constant(-0.9)); };
  return {
      {"squared_error", [](Tape& k, O o) { return k.squared_error(o.x, o.t); }},
      {"absolute_error", [](Tape& k, O o) { return k.absolute_error(o.x, o.t); }},
      {"huber_error", [](Tape& k, O o) { return k.huber_error(o.x, o.t, 0.7); }},
      {"binary_cross_entropy",
       [](Tape& k, O o) { return k.binary_cross_entropy(k.scale(o.x, 9), k.sigmoid(o.t)); }},
      {"cross_entropy", [](Tape& k, O o) { return k.cross_entropy(o.x, o.ids); }},
      {"weighted_squared_error",
       [=](Tape& k, O o) { return k.squared_error(o.x, missing(k, o), o.mask); }},
      {"weighted_binary_cross_entropy",
       [=](Tape& k, O o) { return k.binary_cross_entropy(o.x, k.sigmoid(missing(k, o)), o.mask); }},
      {"weighted_cross_entropy", [](Tape& k, O o) { return k.cross_entropy(o.x, o.ids, o.mask); }},
      {"signed_squared_error",
       [=](Tape& k, O o) { return k.squared_error(o.x, o.t, advantages(k, o)); }},
      {"signed_cross_entropy",
       [=](Tape& k, O o) { return k.cross_entropy(o.x, o.ids, advantages(k, o)); }},
      {"ctc", [](Tape& k, O o) { return k.ctc(o.x, o.labels); }},
      {"weighted_sum",
       [](Tape& k, O o) {
         const Loss classes = k.cross_entropy(o.x, o.ids);
         return classes + 0.5 * k.absolute_error(o.x, o.t) + k.mean_loss(k.multiply(o.v, o.v)) +
                classes;
       }},
      {"own_scalar",
       [](Tape& k, O o) {
         const Var centre = k.mean(o.v, 0);
         return k.mean_loss(
             k.add(k.sqrt(k.sum(k.multiply(centre, centre), 0)), k.sum(k.max(o.v, 0), 0)));
       }},
  };
}

TEST_P(DeviceTest, LossesAndTheirGradientsMatchPyTorchWhateverThePaddingHolds) {
  for (const auto& [name, loss] : loss_cases()) {
    SCOPED_TRACE(name);
    OperandTape pass(device(), 4, /*trains=*/true);
    pass.tape.accuracy("accuracy", pass.operands.x, pass.operands.ids, pass.operands.mask);
    pass.recorder.finish(loss(pass.tape, pass.operands), pass.totals.tensor());
    pass.run_short_batch();
    const std::vector<float> totals = download(pass.totals.tensor()),
                             hits = download(pass.recorder.metric_totals());
    EXPECT_TRUE(all_close({totals[0] / totals[1]}, operation_fixture().at(name)));
    EXPECT_TRUE(all_close({hits[0] / hits[1]}, operation_fixture().at("accuracy")));
    pass.expect_gradients(name, totals[1]);
  }
}

TEST_P(DeviceTest, CtcLabelsThatCannotFitGiveInfinityOrOnRequestZero) {
  for (const bool zero_infinity : {false, true}) {
    OperandTape pass(device(), 4, /*trains=*/true);
    const Var labels = pass.recorder.input("whole", {3, 4}, DType::i32, {1, true});
    const Doubles& all = operation_fixture().at("labels");
    write(pass.recorder.value(labels), std::vector<std::int32_t>(all.begin(), all.end()).data(),
          48);
    pass.recorder.finish(pass.tape.ctc(pass.operands.x, labels, {.zero_infinity = zero_infinity}),
                         pass.totals.tensor());
    pass.run_short_batch();
    const std::vector<float> totals = download(pass.totals.tensor());
    EXPECT_EQ(std::isinf(totals[0]), !zero_infinity);
    if (!zero_infinity) continue;
    EXPECT_TRUE(all_close({totals[0] / totals[1]}, operation_fixture().at("impossible_ctc")));
    pass.expect_gradients("impossible_ctc", totals[1]);
  }
}

TEST_P(DeviceTest, OperationsRefuseToTurnPaddingIntoData) {
  using ::testing::HasSubstr;
  OperandTape pass(device(), 4, /*trains=*/false);
  Tape& tape = pass.tape;
  const Operands& o = pass.operands;
  EXPECT_THAT(input_refusal([&] {
                tape.reshape(o.x, {20, 4});
              }),
              HasSubstr("streams, and must stay whole"));
  EXPECT_THAT(input_refusal([&] { tape.slice(o.v, 0, 1); }),
              HasSubstr("streams, and must stay whole"));
  EXPECT_THAT(input_refusal([&] {
                tape.reshape(tape.transpose(o.x, 0, 1), {4, 20});
              }),
              HasSubstr("has lengths"));
  EXPECT_THAT(input_refusal([&] { tape.concat({o.x, o.m}, 0); }), HasSubstr("has lengths"));
  EXPECT_THAT(input_refusal([&] { tape.add(tape.slice(o.x, 0, 1), o.m); }),
              HasSubstr("'x_lengths' and 'm_lengths'"));
  EXPECT_THAT(input_refusal([&] { tape.add(o.v, tape.transpose(o.v, 0, 1)); }),
              HasSubstr("unlike axes"));
  EXPECT_THAT(input_refusal([&] { tape.squared_error(o.x, o.v); }), HasSubstr("of one shape"));
  EXPECT_THAT(input_refusal([&] { tape.slice(o.x, 0, 3, 6); }),
              HasSubstr("elements 3 to 5 on axis 0"));
  EXPECT_THAT(input_refusal([&] { tape.slice(o.x, 0, -1); }), HasSubstr("last_step"));
  EXPECT_THAT(input_refusal([&] { tape.mean(o.x, 1); }), HasSubstr("Reduce the steps first"));
  EXPECT_THAT(input_refusal([&] { tape.add(tape.slice(o.x, 0, 3, 4), tape.slice(o.x, 0, 2, 3)); }),
              HasSubstr("use scan"));
  EXPECT_THAT(
      input_refusal([&] { tape.scan(o.m, o.v, [&](const Var&, const Var&) { return o.v; }); }),
      HasSubstr("a state like the one it got"));
  EXPECT_THAT(input_refusal([&] { tape.sum(o.x, 3); }), HasSubstr("an axis 3"));
  EXPECT_THAT(input_refusal([&] { pass.recorder.batch()["y"]; }),
              HasSubstr("no field 'y'; it has ids"));
  EXPECT_THAT(input_refusal([&] { tape.embedding(tape.slice(o.w, 0, 1), tape.argmax(o.x)); }),
              HasSubstr("up to 3"));
  tape.ctc(o.x, o.labels, {.blank = 2});
  EXPECT_THAT(input_refusal([&] { pass.fill(0, 3, false); }),
              HasSubstr("'labels' has the label 2, which is CTC's blank"));
}

TEST_P(DeviceTest, AScalarOfNoStreamsCountsForNothingEvenIfItIsNaN) {
  OperandTape pass(device(), 4, /*trains=*/true);
  Tape& tape = pass.tape;
  const Var squares = tape.sum(tape.multiply(pass.operands.v, pass.operands.v), 1);
  pass.recorder.finish(tape.mean_loss(tape.log(tape.mean(squares, 0))), pass.totals.tensor());
  pass.fill(0, 0, /*is_full=*/false);
  pass.recorder.run();
  EXPECT_THAT(download(pass.totals.tensor()), ::testing::ElementsAre(0, 0));
  pass.expect_gradients("none", 1);
}

// These sizes take the paths that share one sum among warps or threads.
TEST_P(DeviceTest, LargeReductionsMatchPlainLoops) {
  const Shape shape{700, 3, 17};
  const Doubles x = random(shape.elements());
  const Tensor from = upload(x, shape);
  for (const Shape& kept : {Shape{1, 1, 1}, {1, 1, 17}, {1, 3, 1}, {700, 1, 1}, {700, 3, 1}}) {
    Doubles sums(kept.elements()), largest(kept.elements(), -1);
    for (std::int64_t i = 0; i < shape.elements(); ++i) {
      const std::int64_t at =
          (i / 51 % kept[0] * kept[1] + i / 17 % 3 % kept[1]) * kept[2] + i % 17 % kept[2];
      sums[at] += x[i];
      largest[at] = std::max(largest[at], x[i]);
    }
    const Tensor to = blank(kept);
    kernels().strided().reduce(Reduction::sum, View::of(from), View::of(to));
    EXPECT_TRUE(all_close(download(to), sums)) << kept.to_string();
    if (kept[0] > 1) continue;
    kernels().strided().reduce(Reduction::max, View::of(from), View::of(to));
    EXPECT_TRUE(all_close(download(to), largest, 0)) << kept.to_string();
  }
}

TEST_P(DeviceTest, LargeBatchedProductsMatchPlainLoops) {
  constexpr std::int64_t kRows = 101, kDepth = 270, kColumns = 67;
  const Doubles a = random(2 * kRows * kDepth), b = random(kColumns * kDepth);
  View shared = View::of(upload(b, {1, 1, kColumns, kDepth}));
  std::swap(shared.sizes[2], shared.sizes[3]);
  std::swap(shared.strides[2], shared.strides[3]);
  const Tensor y = blank({1, 2, kRows, kColumns});
  kernels().strided().multiply_batches(View::of(upload(a, {1, 2, kRows, kDepth})), shared,
                                       View::of(y));
  EXPECT_TRUE(all_close(download(y), affine(a, b, Doubles(kColumns))));
}

TEST_P(DeviceTest, ExpAndLogKeepTheirLimitsAndANaN) {
  using namespace ::testing;
  const float huge = HUGE_VALF, nan = std::nanf("");
  const Tensor x = upload(std::vector{-huge, -200.0F, 0.0F, 200.0F, huge, nan}, {6}, DType::f32),
               y = blank({6});
  const auto mapped = [&](Map op) {
    kernels().strided().map(op, 0, View::of(x), {}, View::of(y));
    return download(y);
  };
  EXPECT_THAT(mapped(Map::exp), ElementsAre(0, 0, 1, huge, huge, IsNan()));
  EXPECT_THAT(mapped(Map::log),
              ElementsAre(IsNan(), IsNan(), -huge, FloatEq(std::log(200.0F)), huge, IsNan()));
  EXPECT_THAT(mapped(Map::softplus),
              ElementsAre(0, 0, FloatEq(std::log(2.0F)), 200, huge, IsNan()));
  kernels().strided().reduce(Reduction::max, View::of(x), {y.as()});
  EXPECT_THAT(download(y)[0], IsNan());
}

}  // namespace
}  // namespace cairnn::testing
