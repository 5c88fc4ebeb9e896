#include "device/device_suite.h"

#include <cmath>
#include <cstdlib>

#include "support/environment.h"

namespace cairnn::testing {
namespace {

constexpr std::size_t kGuardBytes = 64;
constexpr std::uint8_t kGuardFill = 0xFF;
constexpr const char* kAlgorithmVariable = "CAIRNN_RNN_ALGORITHM";

double largest_share_of_bound = 0;

Doubles plus(Doubles a, const Doubles& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(On, DeviceTest, ::testing::ValuesIn(devices_under_test()),
                         [](const auto& each) { return each.param.name; });

::testing::AssertionResult all_close(const std::vector<float>& actual, const Doubles& expected,
                                     double tolerance) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  const auto [i, error] = worst_mismatch(actual, expected);
  if (tolerance > 0) largest_share_of_bound = std::max(largest_share_of_bound, error / tolerance);
  if (error <= tolerance) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "value " << i << " of " << actual.size() << " is " << actual[i] << ", not "
         << expected[i] << ": off by " << error << ", where " << tolerance << " is allowed";
}

double bound_for(const RnnChoice& plan, double standard_bound) {
  if (!plan.algorithm.starts_with("persistent")) return standard_bound;
  return plan.precision == Precision::fp32 ? kPersistentRnnBound : kTf32RnnBound;
}

bool only_standard_is_allowed() {
  const char* asked = std::getenv(kAlgorithmVariable);
  return asked != nullptr && std::string_view(asked) == "standard";
}

void DeviceTest::SetUp() {
  largest_share_of_bound = 0;
  if (!reopen(Precision::fp32)) GTEST_SKIP() << "this machine has no such device";
}

void DeviceTest::TearDown() {
  RecordProperty("share_of_bound", std::to_string(largest_share_of_bound));
  RecordProperty("plans", plans_given_);
  RecordProperty("refusal", refusal_);
  const std::vector<std::uint8_t> intact(kGuardBytes, kGuardFill);
  std::vector<std::uint8_t> guard(kGuardBytes);
  for (const Guarded& each : tensors_) {
    const std::byte* begin = each.tensor.as<std::byte>();
    for (const std::byte* at : {begin - kGuardBytes, begin + each.tensor.bytes()}) {
      read(guard.data(), at, kGuardBytes);
      EXPECT_TRUE(guard == intact) << "written beside a " << each.tensor.shape.to_string();
    }
  }
}

bool DeviceTest::reopen(Precision precision, const std::string& algorithm) {
  tensors_.clear();
  device_.reset();
  const ScopedVariables scope(algorithm == "auto" ? Variables{}
                                                  : Variables{{kAlgorithmVariable, algorithm}});
  device_ = GetParam().open(precision);
  return device_ != nullptr;
}

Tensor DeviceTest::blank(const Shape& shape, DType dtype) {
  Tensor tensor{nullptr, dtype, shape};
  const std::size_t offset = kGuardBytes + (aligned_ ? 0 : size_of(dtype));
  const std::vector<std::uint8_t> fill(offset + tensor.bytes() + kGuardBytes, kGuardFill);
  Memory memory = device().allocate(fill.size());
  device().compute_stream().upload(memory.get(), fill.data(), fill.size());
  tensor.data = memory.get() + offset;
  tensors_.push_back({std::move(memory), tensor});
  return tensor;
}

Tensor DeviceTest::upload(const Doubles& values, const Shape& shape) {
  return upload(to_floats(values), shape, DType::f32);
}

void DeviceTest::write(const Tensor& tensor, const void* values, std::size_t bytes) {
  ASSERT_EQ(bytes, tensor.bytes());
  device().compute_stream().upload(tensor.data, values, bytes);
}

void DeviceTest::write(const Tensor& tensor, const Doubles& values) {
  write(tensor, to_floats(values).data(), values.size() * sizeof(float));
}

void DeviceTest::read(void* host, const void* on_device, std::size_t bytes) {
  device().compute_stream().download(host, on_device, bytes);
  device().compute_stream().synchronize();
}

std::uint32_t DeviceTest::next_random() {
  random_state_ = random_state_ * 6364136223846793005U + 1442695040888963407U;
  return static_cast<std::uint32_t>(random_state_ >> 32);
}

Doubles DeviceTest::random(std::int64_t count, double scale) {
  Doubles values(count);
  for (double& value : values) value = static_cast<float>(scale * (next_random() * 0x1p-31 - 1));
  return values;
}

std::vector<std::int32_t> DeviceTest::random_ids(std::int64_t count, std::int64_t limit) {
  std::vector<std::int32_t> ids(count);
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(next_random() % limit);
  return ids;
}

std::vector<RnnWeights> DeviceTest::upload(const RnnSpec& spec,
                                           const std::vector<LayerValues>& layers) {
  const std::int64_t gates = describe(spec.cell).gates * spec.hidden_size;
  std::vector<RnnWeights> tensors;
  for (const LayerValues& layer : layers) {
    const std::int64_t inputs = tensors.empty() ? spec.input_size : spec.hidden_size;
    tensors.push_back({upload(layer.weight_ih, {gates, inputs}),
                       upload(layer.weight_hh, {gates, spec.hidden_size}),
                       upload(layer.bias_ih, {gates}), upload(layer.bias_hh, {gates})});
  }
  return tensors;
}

RnnProblem DeviceTest::random_problem(const RnnSpec& spec) {
  const std::int64_t hidden = spec.hidden_size;
  const std::int64_t gates = describe(spec.cell).gates * hidden;
  const std::int64_t rows = spec.steps * spec.streams;
  RnnProblem problem{spec};
  problem.batch_count = 77;
  for (DropoutMask& mask : problem.spec.dropout)
    mask.batch_count = upload_struct(problem.batch_count);
  for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
    const std::int64_t inputs = layer == 0 ? spec.input_size : hidden;
    const double scale = layer == 0 && spec.one_hot ? 1 : 1.5 / std::sqrt(inputs);
    problem.weights.push_back({random(gates * inputs, scale),
                               random(gates * hidden, 1.5 / std::sqrt(hidden)), random(gates, 0.5),
                               random(gates, 0.5)});
  }
  if (spec.one_hot) {
    problem.ids = random_ids(rows, spec.input_size);
  } else {
    problem.x = random(rows * spec.input_size);
  }
  problem.h = random(spec.layers * spec.streams * hidden);
  problem.c = random(spec.layers * spec.streams * hidden);
  problem.dy = random(rows * hidden);
  return problem;
}

std::vector<std::unique_ptr<RnnPlan>> DeviceTest::all_plans(RnnSpec spec) {
  std::vector<std::unique_ptr<RnnPlan>> plans;
  for (const char* algorithm : {"standard", "persistent_small", "persistent", "wavefront"}) {
    if (!plans.empty() && only_standard_is_allowed()) break;
    spec.algorithm = algorithm;
    const std::size_t known = device().warnings().size();
    std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    if (device().warnings().size() > known) {
      const std::string warning = device().warnings().back();
      if (warning.find("wrong results") != std::string::npos) {
        ADD_FAILURE() << warning;
      } else {
        refusal_ = warning;
      }
    }
    if (!plans.empty() && plan->choice().algorithm != algorithm) continue;
    plans_given_ += plan->choice().algorithm + " ";
    plans.push_back(std::move(plan));
  }
  return plans;
}

void DeviceTest::expect_rnn_matches_reference(const RnnSpec& spec, double standard_bound) {
  SCOPED_TRACE(::testing::Message()
               << "cell " << static_cast<int>(spec.cell) << ", " << spec.input_size << " inputs"
               << (spec.one_hot ? " (one-hot), " : ", ") << spec.layers << " x " << spec.hidden_size
               << ", " << spec.steps << " steps of " << spec.streams << " streams");
  const RnnProblem problem = random_problem(spec);
  const RnnSolution expected = solve(problem);
  for (const std::unique_ptr<RnnPlan>& plan : all_plans(problem.spec)) {
    SCOPED_TRACE(plan->choice().algorithm);
    expect_plan_solves(*plan, problem, expected, bound_for(plan->choice(), standard_bound));
  }
}

void DeviceTest::expect_plan_solves(RnnPlan& plan, const RnnProblem& problem,
                                    const RnnSolution& expected, double tolerance) {
  const RnnSpec& spec = problem.spec;
  const Shape x_shape{spec.steps, spec.streams, spec.input_size};
  const Shape y_shape = x_shape.with_back(spec.hidden_size);
  const Shape state_shape{spec.layers, spec.streams, spec.hidden_size};
  const Tensor x =
      spec.one_hot ? upload(problem.ids, {spec.steps, spec.streams}) : upload(problem.x, x_shape);
  const RnnState state{upload(problem.h, state_shape), describe(spec.cell).has_cell_state
                                                           ? upload(problem.c, state_shape)
                                                           : Tensor{}};
  const Tensor y = blank(y_shape);

  plan.set_weights(upload(spec, problem.weights));
  plan.forward(x, state, y);
  EXPECT_TRUE(all_close(download(y), expected.y, tolerance));
  EXPECT_TRUE(all_close(download(state.h), expected.h, tolerance));
  if (state.c) {
    EXPECT_TRUE(all_close(download(state.c), expected.c, tolerance));
  }
  if (!spec.training) return;

  // Gradients are added to what is there, for which the weights' values serve.
  const std::vector<RnnWeights> gradients = upload(spec, problem.weights);
  const Tensor dx = spec.one_hot ? Tensor{} : blank(x_shape);
  plan.backward(x, y, upload(problem.dy, y_shape), dx, gradients);
  if (dx) {
    EXPECT_TRUE(all_close(download(dx), expected.dx, tolerance));
  }
  for (std::size_t layer = 0; layer < gradients.size(); ++layer) {
    for (const WeightField& field : kWeightFields) {
      EXPECT_TRUE(all_close(
          download(gradients[layer].*field.tensor),
          plus(problem.weights[layer].*field.values, expected.gradients[layer].*field.values),
          tolerance))
          << field.name << " of layer " << layer;
    }
  }
}

void DeviceTest::expect_linear_matches_reference(std::int64_t rows, std::int64_t inputs,
                                                 std::int64_t outputs, double tolerance) {
  SCOPED_TRACE(::testing::Message() << rows << " rows, " << inputs << " to " << outputs);
  const Doubles x = random(rows * inputs), weight = random(outputs * inputs);
  const Doubles bias = random(outputs), dy = random(rows * outputs);
  const Tensor x_tensor = upload(x, {rows, inputs});
  const Tensor weight_tensor = upload(weight, {outputs, inputs});
  const Tensor y = blank({rows, outputs});
  kernels().linear(x_tensor, weight_tensor, upload(bias, {outputs}), y);
  EXPECT_TRUE(all_close(download(y), affine(x, weight, bias), tolerance));

  Doubles dweight = random(outputs * inputs), dbias = random(outputs);
  const Tensor dx = blank({rows, inputs});
  const Tensor dweight_tensor = upload(dweight, {outputs, inputs});
  const Tensor dbias_tensor = upload(dbias, {outputs});
  kernels().linear_backward(x_tensor, weight_tensor, upload(dy, {rows, outputs}), dx,
                            dweight_tensor, dbias_tensor);
  EXPECT_TRUE(all_close(download(dx), affine_backward(x, weight, dy, dweight, dbias), tolerance));
  EXPECT_TRUE(all_close(download(dweight_tensor), dweight, tolerance));
  EXPECT_TRUE(all_close(download(dbias_tensor), dbias, tolerance));
}

}  // namespace cairnn::testing
