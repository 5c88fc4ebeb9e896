// Small cases that a device must compute as one CPU thread does. They run whenever a GPU is opened,
// so that a faulty driver or library stops a run at its start instead of spoiling it.

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <functional>

#include "cairnn/backends/diagnose.h"
#include "cairnn/backends/probes.h"
#include "cairnn/core/adam_update.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/phrase.h"
#include "cairnn/core/precision.h"
#include "cairnn/core/rnn_plan.h"
#include "cairnn/core/trial_data.h"
#include "cairnn/cpu/device.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

constexpr std::int64_t kSteps = 4;
constexpr std::int64_t kStreams = 3;
constexpr std::int64_t kSymbols = 11;
constexpr std::int64_t kUnits = 16;

/// The checks of one device, with their results by name.
struct CheckRun : TrialData {
  explicit CheckRun(Device& device)
      : TrialData(device.compute_stream(), std::bind_front(&Device::allocate, &device), 500),
        kernels(device.kernels()) {}

  template <class T>
  T* copy_of(const T& value) {
    return tensor({sizeof(T)}, DType::u8, &value).template as<T>();
  }

  void report(std::string_view name, const std::vector<Tensor>& tensors) {
    for (const Tensor& each : tensors) results.emplace_back(name, download(each));
  }

  Kernels& kernels;
  std::vector<std::pair<std::string, std::vector<float>>> results;
};

void check_cell(CheckRun& run, const CellDescription& cell, bool with_lengths = false) {
  // Any other algorithm is checked against this one before it is used.
  const RnnSpec spec{.cell = cell.cell,
                     .input_size = kSymbols,
                     .hidden_size = kUnits,
                     .steps = kSteps,
                     .streams = kStreams,
                     .one_hot = true,
                     .training = true,
                     .algorithm = "standard",
                     .ragged = with_lengths};
  // Rounding could carry a unit over relu's kink, so there the biases decide which units are on.
  const bool has_kink = cell.cell == Cell::rnn_relu;
  RnnWeights weights, gradients;
  for (std::size_t which = 0; which < kRnnWeightCount; ++which) {
    if (spec.weight_shape(which).rank() == 0) continue;
    weights[which] = run.noise(spec.weight_shape(which), has_kink ? 0.1F : 1);
    gradients[which] = run.tensor(spec.weight_shape(which));
  }
  if (has_kink) weights[kBiasIh] = run.signs(spec.gate_units());
  RnnState state{run.noise({1, kStreams, kUnits})};
  if (cell.has_cell_state) state.c = run.noise(state.h.shape);
  constexpr std::array<std::int32_t, kStreams> kLengths{kSteps, 1, 0};
  const RnnCall call{run.ids({kSteps, kStreams}, kSymbols), run.tensor({kSteps, kStreams, kUnits}),
                     state, state,
                     with_lengths ? run.tensor({kStreams}, DType::i32, kLengths.data()) : Tensor{}};
  const auto plan = run.kernels.make_rnn(spec);
  const auto pass = plan->make_pass();
  plan->set_weights({&weights, 1});
  pass->forward(call);
  pass->backward(call, {.y = run.noise(call.y.shape), .weights = {&gradients, 1}});
  const std::string_view name = with_lengths ? "lengths" : cell.name;
  run.report(name,
             {call.y, state.h, gradients[kWeightIh], gradients[kWeightHh], gradients[kBiasHh]});
  if (state.c) run.report(name, {state.c});
}

void check_input(CheckRun& run) {
  const Tensor ids = run.ids({kSteps, kStreams}, kSymbols);
  const Tensor table = run.noise({kSymbols, kUnits});
  const Tensor y = run.tensor({kSteps, kStreams, kUnits});
  run.kernels.embedding(table, ids, y);
  run.kernels.embedding_backward(ids, y, table);
  run.report("embedding", {y, table});
  run.kernels.dropout({.rate = 0.25F, .key = 7, .batch_count = run.copy_of(5U)}, y, y);
  run.report("dropout", {y});
  run.kernels.unary(Unary::tanh, y, y);
  run.kernels.binary(Binary::multiply, y, run.noise(y.shape), y);
  run.report("pointwise", {y});
}

void check_output(CheckRun& run) {
  const Tensor x = run.noise({kSteps, kStreams, kUnits});
  const Tensor weight = run.noise({kSymbols, kUnits});
  const Tensor y = run.tensor(x.shape.with_back(kSymbols));
  const Tensor dx = run.tensor(x.shape);
  const Tensor dweight = run.tensor(weight.shape);
  const Tensor dbias = run.tensor({kSymbols});
  run.kernels.linear(x, weight, run.noise(dbias.shape), y);
  run.kernels.linear_backward(x, weight, run.noise(y.shape), dx, dweight, dbias);
  run.report("linear", {y, dx, dweight, dbias});

  const Tensor logits = run.noise(y.shape);
  const Tensor totals = run.tensor({2});
  run.kernels.softmax_loss(logits, run.ids({kSteps, kStreams}, kSymbols), totals, y);
  run.report("loss", {totals, y});
}

void check_update(CheckRun& run) {
  const Shape shape{1500};
  const AdamUpdate update{.values = run.noise(shape),
                          .gradients = run.noise(shape),
                          .first_moment = run.tensor(shape),
                          .second_moment = run.tensor(shape),
                          .tally = run.copy_of(StepTally{.loss_sum = 3, .loss_count = 2}),
                          .state = run.copy_of(StepState{.learning_rate = 0.1F}),
                          .max_norm = 1};
  run.kernels.adam_update(update);
  run.report("update", {update.values, update.first_moment, update.second_moment});
}

auto run_checks(Device& device) {
  CheckRun run(device);
  check_input(run);
  for (const CellDescription& cell : kCells) check_cell(run, cell);
  check_cell(run, describe(Cell::lstm), /*with_lengths=*/true);
  check_output(run);
  check_update(run);
  return std::move(run.results);
}

std::vector<Diagnosis::Check> compare_with_cpu(Device& device, Precision precision) {
  const auto expected = run_checks(*make_cpu_device({.threads = 1}));
  const auto actual = run_checks(device);
  std::vector<Diagnosis::Check> parts;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto& [name, values] = expected[i];
    if (parts.empty() || parts.back().name != name)
      parts.push_back({name, 0, tolerance_of(precision)});
    parts.back().error = std::max(parts.back().error, relative_error(actual[i].second, values));
  }
  return parts;
}

template <class Open>
Diagnosis::CheckedDevice check_device(std::string name, Precision precision, const Open& open) {
  Diagnosis::CheckedDevice checked{std::move(name)};
  try {
    const auto device = open(DeviceOptions{.precision = precision});
    checked.description = device->description();
    checked.checks = compare_with_cpu(*device, precision);
  } catch (const std::exception& error) {
    checked.problem = error.what();
  }
  return checked;
}

}  // namespace

Diagnosis diagnose(Precision precision) {
  Diagnosis found{.cuda = {built_with_cuda()}, .mpi = {built_with_mpi()}};
  const int gpus = count_gpus(found.cuda.problem);
  // The CPU has no tf32.
  const Precision on_cpu = precision == Precision::tf32 ? Precision::fp32 : precision;
  found.devices.push_back(check_device("cpu", on_cpu, make_cpu_device));
  for (int index = 0; index < gpus; ++index) {
    // open_device would stop at the first check that fails.
    const auto open = std::bind_front(cuda_plugin().open, index);
    found.devices.push_back(check_device(fmt::format("cuda:{}", index), precision, open));
  }
  try {
    mpi_plugin();
  } catch (const std::exception& error) {
    found.mpi.problem = error.what();
  }
  return found;
}

void require_agreement_with_cpu(Device& device, Precision precision) {
  for (const Diagnosis::Check& part : compare_with_cpu(device, precision)) {
    if (part.passed()) continue;
    throw DeviceError(phrase(
        "{} ({}) computes wrong results: '{}' differs from the CPU's by {:.2g}, where {:.2g} is "
        "allowed. Run `cairnn doctor`; choose another GPU with `device` cuda:N, or `device` cpu",
        device.name(), device.description(), part.name, part.error, part.tolerance));
  }
}

}  // namespace cairnn
