#include "device/device_suite.h"

#include <algorithm>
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

void spoil_padding(RnnProblem& problem) {
  const RnnSpec& spec = problem.spec;
  for (std::int64_t row = 0; row < spec.steps * spec.streams; ++row) {
    if (row / spec.streams < problem.lengths[row % spec.streams]) continue;
    if (spec.one_hot) problem.ids[row] = 1 << 30;
    for (Doubles* values : {&problem.x, &problem.dy}) {
      const std::int64_t width = std::ssize(*values) / (spec.steps * spec.streams);
      std::fill_n(values->begin() + row * width, width, std::nan(""));
    }
  }
}

bool padding_is_zero(const std::vector<float>& values, const RnnProblem& problem) {
  const std::int64_t streams = problem.spec.streams;
  const std::int64_t width = std::ssize(values) / (problem.spec.steps * streams);
  for (std::int64_t i = 0; !problem.lengths.empty() && i < std::ssize(values); ++i) {
    if (i / width / streams >= problem.lengths[i / width % streams] && values[i] != 0) return false;
  }
  return true;
}

std::string in_words(const RnnSpec& spec) {
  return (::testing::Message() << describe(spec.cell).name << ", " << spec.input_size << " inputs"
                               << (spec.one_hot ? " (one-hot), " : ", ") << spec.layers << " x "
                               << spec.directions() << " x " << spec.hidden_size << " to "
                               << spec.width() << ", " << spec.steps << " steps of " << spec.streams
                               << " streams" << (spec.ragged ? ", ragged" : "")
                               << (spec.resets ? ", resets" : ""))
      .GetString();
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
  release_tensors();
}

void DeviceTest::release_tensors(std::size_t kept) {
  const std::vector<std::uint8_t> intact(kGuardBytes, kGuardFill);
  std::vector<std::uint8_t> guard(kGuardBytes);
  for (; tensors_.size() > kept; tensors_.pop_back()) {
    const Guarded& each = tensors_.back();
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
  precision_ = precision;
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
  std::vector<RnnWeights> tensors(layers.size());
  for (std::int64_t i = 0; i < std::ssize(layers); ++i) {
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      if (layers[i][which].empty()) continue;
      tensors[i][which] =
          upload(layers[i][which], spec.layer(i / spec.directions()).weight_shape(which));
    }
  }
  return tensors;
}

LayerValues DeviceTest::random_layer(const RnnSpec& layer) {
  // A coarse rounding can carry a unit over relu's kink, and then no bound holds for a gradient.
  // So the biases decide which units are on.
  const bool avoids_kink = layer.cell == Cell::rnn_relu && precision_ != Precision::fp32;
  LayerValues values;
  for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
    const Shape shape = layer.weight_shape(which);
    if (shape.rank() == 1) values[which] = random(shape.elements(), 0.5);
    if (shape.rank() == 2) {
      const double scale = which == kWeightIh && layer.one_hot ? 1 : 1.5 / std::sqrt(shape[1]);
      values[which] = random(shape.elements(), avoids_kink ? scale / 8 : scale);
    }
  }
  for (std::int64_t j = 0; avoids_kink && j < layer.hidden_size; ++j) {
    values[kBiasIh][j] = j % 3 == 1 ? -1.5 : 1.5;
  }
  return values;
}

RnnProblem DeviceTest::random_problem(const RnnSpec& spec) {
  const std::int64_t rows = spec.steps * spec.streams;
  const std::int64_t states = spec.layers * spec.directions() * spec.streams;
  RnnProblem problem{spec};
  problem.batch_count = 77;
  for (DropoutMask& mask : problem.spec.dropout)
    mask.batch_count = upload_struct(problem.batch_count);
  for (std::int64_t i = 0; i < spec.layers * spec.directions(); ++i) {
    problem.weights.push_back(random_layer(spec.layer(i / spec.directions())));
  }
  if (spec.one_hot) {
    problem.ids = random_ids(rows, spec.input_size);
  } else {
    problem.x = random(rows * spec.input_size);
  }
  problem.h = random(states * spec.width());
  problem.dh = random(states * spec.width());
  if (describe(spec.cell).has_cell_state) {
    problem.c = random(states * spec.hidden_size);
    problem.dc = random(states * spec.hidden_size);
  }
  problem.dy = random(rows * spec.directions() * spec.width());
  if (spec.resets) {
    problem.resets = random_ids(rows, 4);
    for (std::int32_t& flag : problem.resets) flag = flag == 0 ? -2 : 0;
  }
  if (spec.ragged) {
    problem.lengths = random_ids(spec.streams, spec.steps);
    for (std::int32_t& length : problem.lengths) ++length;
    if (spec.streams >= 3) {
      problem.lengths[1] = 0;
      problem.lengths[2] = static_cast<std::int32_t>(spec.steps);
    }
    spoil_padding(problem);
  }
  return problem;
}

UploadedCall DeviceTest::upload_call(const RnnProblem& problem) {
  const RnnSpec& spec = problem.spec;
  const Shape rows{spec.steps, spec.streams}, x{spec.steps, spec.streams, spec.input_size};
  const Shape y = x.with_back(spec.directions() * spec.width());
  const Shape h{spec.layers * spec.directions(), spec.streams, spec.width()};
  const Shape c = h.with_back(spec.hidden_size);
  const auto given = [&](const auto& values, const Shape& shape) {
    return values.empty() ? Tensor{} : upload(values, shape);
  };
  const auto blank_state = [&] {
    return RnnState{blank(h), describe(spec.cell).has_cell_state ? blank(c) : Tensor{}};
  };
  UploadedCall uploaded{{.x = spec.one_hot ? upload(problem.ids, rows) : upload(problem.x, x),
                         .y = blank(y),
                         .initial = {given(problem.h, h), given(problem.c, c)},
                         .last = blank_state(),
                         .lengths = given(problem.lengths, {spec.streams}),
                         .resets = given(problem.resets, rows)}};
  if (!spec.training) return uploaded;
  uploaded.gradients = {.y = given(problem.dy, y),
                        .x = spec.one_hot ? Tensor{} : blank(x),
                        .initial = blank_state(),
                        .last = {given(problem.dh, h), given(problem.dc, c)}};
  uploaded.weight_gradients = upload(spec, problem.weights);
  return uploaded;
}

std::vector<std::unique_ptr<RnnPlan>> DeviceTest::all_plans(RnnSpec spec) {
  std::vector<std::unique_ptr<RnnPlan>> plans;
  for (const char* algorithm :
       {"standard", "persistent_small", "persistent", "wavefront", "resident"}) {
    if (!plans.empty() && only_standard_is_allowed()) break;
    spec.algorithm = algorithm;
    const std::size_t known = device().warnings().size();
    std::unique_ptr<RnnPlan> plan = kernels().make_rnn(spec);
    const std::vector<std::string> warnings = device().warnings();
    for (const std::string& warning : std::span(warnings).subspan(known)) {
      // cuDNN may refuse a shape for reasons of its own. Our kernels have only one excuse.
      const auto says = [&](const char* text) { return warning.find(text) != std::string::npos; };
      if (spec.algorithm == "resident" ? !says("do not fit") : says("wrong results")) {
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
  RnnProblem problem = random_problem(spec);
  problem.dh = problem.dc = {};
  expect_plans_solve(problem.spec, {problem}, standard_bound, [](UploadedCall& each, std::size_t) {
    each.call.last = each.call.initial;
    each.gradients.initial = {};
  });
}

void DeviceTest::expect_plans_solve(const RnnSpec& spec, const std::vector<RnnProblem>& problems,
                                    double standard_bound,
                                    const std::function<void(UploadedCall&, std::size_t)>& adjust) {
  expect_plans_solve(all_plans(spec), spec, problems, standard_bound, adjust);
}

void DeviceTest::expect_plans_solve(std::span<const std::unique_ptr<RnnPlan>> plans,
                                    const RnnSpec& spec, const std::vector<RnnProblem>& problems,
                                    double standard_bound,
                                    const std::function<void(UploadedCall&, std::size_t)>& adjust) {
  SCOPED_TRACE(in_words(spec));
  const std::size_t kept = tensors_.size();
  std::vector<RnnSolution> expected(problems.size());
  std::transform(problems.begin(), problems.end(), expected.begin(), solve);
  for (const std::unique_ptr<RnnPlan>& plan : plans) {
    const std::unique_ptr<RnnPass> pass = plan->make_pass();
    for (std::size_t i = 0; i < problems.size(); ++i) {
      SCOPED_TRACE(plan->choice().algorithm + ", call " + std::to_string(i));
      UploadedCall uploaded = upload_call(problems[i]);
      if (adjust) adjust(uploaded, i);
      plan->set_weights(upload(spec, problems[i].weights));
      pass->forward(uploaded.call);
      if (spec.training) uploaded.backward(*pass);
      expect_results(uploaded, problems[i], expected[i], bound_for(plan->choice(), standard_bound));
      release_tensors(kept);
    }
  }
}

void DeviceTest::expect_results(const UploadedCall& uploaded, const RnnProblem& problem,
                                const RnnSolution& expected, double tolerance) {
  const auto expect = [&](const std::string& name, const Tensor& tensor, const Doubles& values) {
    if (!tensor) return;
    EXPECT_TRUE(all_close(download(tensor), values, tolerance)) << name;
  };
  expect("y", uploaded.call.y, expected.y);
  expect("the last h", uploaded.call.last.h, expected.h);
  expect("the last c", uploaded.call.last.c, expected.c);
  expect("dx", uploaded.gradients.x, expected.dx);
  expect("the initial dh", uploaded.gradients.initial.h, expected.dh);
  expect("the initial dc", uploaded.gradients.initial.c, expected.dc);
  for (const Tensor& sequences : {uploaded.call.y, uploaded.gradients.x}) {
    EXPECT_TRUE(!sequences || padding_is_zero(download(sequences), problem));
  }
  for (std::size_t i = 0; i < uploaded.weight_gradients.size(); ++i) {
    for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
      expect("the gradient of weight " + std::to_string(which) + " in " + std::to_string(i),
             uploaded.weight_gradients[i][which],
             plus(problem.weights[i][which], expected.gradients[i][which]));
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
