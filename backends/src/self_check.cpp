#include "self_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <exception>

#include "cairnn/backends/diagnose.h"
#include "cairnn/backends/probes.h"
#include "cairnn/core/adam_update.h"
#include "cairnn/core/cell.h"
#include "cairnn/core/dropout_mask.h"
#include "cairnn/core/error.h"
#include "cairnn/core/phrase.h"
#include "cairnn/core/precision.h"
#include "cairnn/core/rnn_plan.h"
#include "cairnn/cpu/device.h"
#include "plugin_loader.h"

namespace cairnn {
namespace {

constexpr std::int64_t kSteps = 4;
constexpr std::int64_t kStreams = 3;
constexpr std::int64_t kSymbols = 11;
constexpr std::int64_t kUnits = 16;

/// Gives every device the same inputs, and collects the results by name.
class Workbench {
 public:
  struct Result {
    std::string name;
    std::vector<float> values;
  };

  explicit Workbench(Device& device) : device_(device) {}

  Kernels& kernels() { return device_.kernels(); }
  std::vector<Result>& results() { return results_; }

  Tensor zeros(const Shape& shape, DType dtype = DType::f32) {
    return arrays_.emplace_back(device_, shape, dtype).tensor();
  }

  Tensor noise(const Shape& shape) {
    std::vector<float> values(shape.elements());
    for (float& value : values) value = static_cast<float>(draw(1001) - 500) / 1000;
    return filled(zeros(shape), values.data());
  }

  Tensor symbols(const Shape& shape) {
    std::vector<std::int32_t> values(shape.elements());
    for (std::int32_t& value : values) value = draw(kSymbols);
    return filled(zeros(shape, DType::i32), values.data());
  }

  template <class T>
  T* copy_of(const T& value) {
    return filled(zeros({sizeof(T)}, DType::u8), &value).template as<T>();
  }

  void report(const std::string& name, const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      results_.push_back({name, std::vector<float>(tensor.elements())});
      device_.compute_stream().download(results_.back().values.data(), tensor.data, tensor.bytes());
    }
    device_.compute_stream().synchronize();
  }

 private:
  std::int32_t draw(std::uint32_t limit) {
    seed_ = seed_ * 1664525U + 1013904223U;
    return static_cast<std::int32_t>((seed_ >> 8) % limit);
  }

  Tensor filled(const Tensor& tensor, const void* values) {
    device_.compute_stream().upload(tensor.data, values, tensor.bytes());
    return tensor;
  }

  Device& device_;
  std::vector<Result> results_;
  std::vector<Array> arrays_;
  std::uint32_t seed_ = 1;
};

void check_cell(Workbench& bench, const CellDescription& cell) {
  const std::int64_t rows = cell.gates * kUnits;
  const RnnWeights weights{bench.noise({rows, kSymbols}), bench.noise({rows, kUnits}),
                           bench.noise({rows}), bench.noise({rows})};
  const RnnWeights gradients{bench.zeros({rows, kSymbols}), bench.zeros({rows, kUnits}),
                             bench.zeros({rows}), bench.zeros({rows})};
  RnnState state{bench.noise({1, kStreams, kUnits})};
  if (cell.has_cell_state) state.c = bench.noise(state.h.shape);
  const Tensor x = bench.symbols({kSteps, kStreams});
  const Tensor y = bench.zeros({kSteps, kStreams, kUnits});
  // Any other algorithm is checked against this one before it is used.
  const auto plan = bench.kernels().make_rnn({.cell = cell.cell,
                                              .input_size = kSymbols,
                                              .hidden_size = kUnits,
                                              .steps = kSteps,
                                              .streams = kStreams,
                                              .one_hot = true,
                                              .training = true,
                                              .algorithm = "standard"});
  plan->set_weights({&weights, 1});
  plan->forward(x, state, y);
  plan->backward(x, y, bench.noise(y.shape), {}, {&gradients, 1});
  bench.report(std::string(cell.name),
               {y, state.h, gradients.weight_ih, gradients.weight_hh, gradients.bias_hh});
}

void check_input(Workbench& bench) {
  const Tensor ids = bench.symbols({kSteps, kStreams});
  const Tensor table = bench.noise({kSymbols, kUnits});
  const Tensor y = bench.zeros({kSteps, kStreams, kUnits});
  bench.kernels().embedding(table, ids, y);
  bench.kernels().embedding_backward(ids, y, table);
  bench.report("embedding", {y, table});
  bench.kernels().dropout({.rate = 0.25F, .key = 7, .batch_count = bench.copy_of(5U)}, y, y);
  bench.report("dropout", {y});
  bench.kernels().unary(Unary::tanh, y, y);
  bench.kernels().binary(Binary::multiply, y, bench.noise(y.shape), y);
  bench.report("pointwise", {y});
}

void check_output(Workbench& bench) {
  const Tensor x = bench.noise({kSteps, kStreams, kUnits});
  const Tensor weight = bench.noise({kSymbols, kUnits});
  const Tensor y = bench.zeros(x.shape.with_back(kSymbols));
  const Tensor dx = bench.zeros(x.shape);
  const Tensor dweight = bench.zeros(weight.shape);
  const Tensor dbias = bench.zeros({kSymbols});
  bench.kernels().linear(x, weight, bench.noise(dbias.shape), y);
  bench.kernels().linear_backward(x, weight, bench.noise(y.shape), dx, dweight, dbias);
  bench.report("linear", {y, dx, dweight, dbias});

  const Tensor logits = bench.noise(y.shape);
  const Tensor totals = bench.zeros({2});
  bench.kernels().softmax_loss(logits, bench.symbols({kSteps, kStreams}), totals, y);
  bench.report("loss", {totals, y});
}

void check_update(Workbench& bench) {
  const Shape shape{1500};
  const AdamUpdate update{.values = bench.noise(shape),
                          .gradients = bench.noise(shape),
                          .first_moment = bench.zeros(shape),
                          .second_moment = bench.zeros(shape),
                          .tally = bench.copy_of(StepTally{.loss_sum = 3, .loss_count = 2}),
                          .state = bench.copy_of(StepState{.learning_rate = 0.1F}),
                          .max_norm = 1};
  bench.kernels().adam_update(update);
  bench.report("update", {update.values, update.first_moment, update.second_moment});
}

std::vector<Workbench::Result> run_checks(Device& device) {
  Workbench bench(device);
  check_input(bench);
  for (const CellDescription& cell : kCells) check_cell(bench, cell);
  check_output(bench);
  check_update(bench);
  return std::move(bench.results());
}

std::vector<Diagnosis::Check> compare_with_cpu(Device& device, Precision precision) {
  const auto expected = run_checks(*make_cpu_device({.threads = 1}));
  const auto actual = run_checks(device);
  std::vector<Diagnosis::Check> parts;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (parts.empty() || parts.back().name != expected[i].name) {
      parts.push_back({expected[i].name, 0, tolerance_of(precision)});
    }
    parts.back().error =
        std::max(parts.back().error, relative_error(actual[i].values, expected[i].values));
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
    const auto open = [&](const DeviceOptions& options) {
      return cuda_plugin().open(index, options);
    };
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
