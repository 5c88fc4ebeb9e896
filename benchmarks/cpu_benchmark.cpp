// The CPU back end's arithmetic rate, beside the processor's peak and oneDNN's matrix product.

#include <benchmark/benchmark.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "cairnn/core/adam_update.h"
#include "cairnn/core/linear_loss.h"
#include "cairnn/core/rnn_plan.h"
#include "cairnn/cpu/device.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace cairnn {
namespace {

void report_flops(benchmark::State& state, double per_iteration) {
  state.counters["flops"] = {per_iteration, benchmark::Counter::kIsIterationInvariantRate};
}

#if defined(__x86_64__)
constexpr int kChains = 12;
constexpr int kRounds = 200'000;

__attribute__((target("avx512f"))) void run_avx512_chains() {
  __m512 sums[kChains] = {};
  const __m512 factor = _mm512_set1_ps(1e-3F);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (__m512& sum : sums) asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(factor));
  }
}

__attribute__((target("avx2,fma"))) void run_avx2_chains() {
  __m256 sums[kChains] = {};
  const __m256 factor = _mm256_set1_ps(1e-3F);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (__m256& sum : sums) asm volatile("vfmadd231ps %1, %1, %0" : "+x"(sum) : "x"(factor));
  }
}

void fma_peak(benchmark::State& state) {
  if (!__builtin_cpu_supports("fma")) return state.SkipWithError("this needs AVX2 and FMA");
  const bool wide = __builtin_cpu_supports("avx512f");
  while (state.KeepRunning()) wide ? run_avx512_chains() : run_avx2_chains();
  // The library multiplies by all threads' iterations, and then sums over the threads.
  report_flops(state, 2.0 * (wide ? 16 : 8) * kChains * kRounds / state.threads());
}
BENCHMARK(fma_peak)->Threads(allowed_cores())->UseRealTime();
#endif

class Bench {
 public:
  explicit Bench(Precision precision = Precision::fp32)
      : device_(make_cpu_device({.precision = precision})) {}

  Kernels& kernels() { return device_->kernels(); }

  Tensor zeros(const Shape& shape, DType dtype = DType::f32) {
    return arrays_.emplace_back(*device_, shape, dtype).tensor();
  }
  Tensor random(const Shape& shape) {
    const Tensor tensor = zeros(shape);
    std::uniform_real_distribution<float> uniform(-0.05F, 0.05F);
    std::generate_n(tensor.as(), tensor.elements(), [&] { return uniform(generator_); });
    return tensor;
  }
  Tensor random_ids(const Shape& shape, int limit) {
    const Tensor tensor = zeros(shape, DType::i32);
    std::generate_n(tensor.as<int>(), tensor.elements(), [&] { return generator_() % limit; });
    return tensor;
  }

 private:
  std::unique_ptr<Device> device_;
  std::vector<Array> arrays_;
  std::minstd_rand generator_;
};

enum class Library { cairnn, onednn };

/// A linear layer's three products, with all packing.
void linear(benchmark::State& state, Library library) {
  const std::int64_t rows = state.range(0), inputs = state.range(1), outputs = state.range(2);
  Bench bench;
  const Tensor x = bench.random({rows, inputs}), dx = bench.zeros(x.shape);
  const Tensor w = bench.random({outputs, inputs}), dw = bench.zeros(w.shape);
  const Tensor y = bench.zeros({rows, outputs});
  while (state.KeepRunning()) {
    if (library == Library::cairnn) {
      bench.kernels().linear(x, w, {}, y);
      bench.kernels().linear_backward(x, w, y, dx, dw, {});
      continue;
    }
    dnnl_sgemm('N', 'T', rows, outputs, inputs, 1, x.as(), inputs, w.as(), inputs, 0, y.as(),
               outputs);
    dnnl_sgemm('T', 'N', outputs, inputs, rows, 1, y.as(), outputs, x.as(), inputs, 1, dw.as(),
               inputs);
    dnnl_sgemm('N', 'N', rows, inputs, outputs, 1, y.as(), outputs, w.as(), inputs, 0, dx.as(),
               inputs);
  }
  report_flops(state, 6.0 * static_cast<double>(rows * inputs * outputs));
}

void linear_shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"rows", "inputs", "outputs"})->UseRealTime()->Unit(benchmark::kMillisecond);
  benchmark->Args({200, 128, 512})->Args({2500, 128, 512})->Args({6400, 512, 2048});
}
BENCHMARK_CAPTURE(linear, cairnn, Library::cairnn)->Apply(linear_shapes);
BENCHMARK_CAPTURE(linear, onednn, Library::onednn)->Apply(linear_shapes);

constexpr std::int64_t kSymbols = 65;

/// A character model's parameters, cut from one flat buffer.
struct Parameters {
  std::vector<RnnWeights> layers;
  Tensor weight, bias;

  static std::int64_t count(const RnnSpec& spec) {
    const std::int64_t hidden = spec.hidden_size;
    return describe(spec.cell).gates * hidden *
               (kSymbols - hidden + 2 * spec.layers * (hidden + 1)) +
           kSymbols * (hidden + 1);
  }

  Parameters(const RnnSpec& spec, const Tensor& flat) {
    std::int64_t end = 0;
    const auto next = [&](const Shape& shape) {
      return flat.view(std::exchange(end, end + shape.elements()), shape);
    };
    const std::int64_t hidden = spec.hidden_size, gates = describe(spec.cell).gates * hidden;
    for (std::int64_t layer = 0; layer < spec.layers; ++layer) {
      layers.push_back({next({gates, layer == 0 ? kSymbols : hidden}), next({gates, hidden}),
                        next({gates}), next({gates})});
    }
    weight = next({kSymbols, hidden});
    bias = next({kSymbols});
  }
};

/// A whole training step. Only its products count as arithmetic, and not the one-hot input's.
void step(benchmark::State& state, Cell cell, Precision precision) {
  const std::int64_t layers = state.range(0), hidden = state.range(1);
  const std::int64_t streams = state.range(2), steps = state.range(3);
  const RnnSpec spec{cell, kSymbols, hidden, layers, steps, streams, true, true};
  Bench bench(precision);
  Kernels& kernels = bench.kernels();
  const Shape flat{Parameters::count(spec)};
  StepTally tally;
  StepState progress{.learning_rate = 1e-4F};
  const AdamUpdate update{bench.random(flat), bench.zeros(flat), bench.zeros(flat),
                          bench.zeros(flat),  Tensor{},          &tally,
                          &progress};
  const Parameters values(spec, update.values), gradients(spec, update.gradients);
  const Tensor ids = bench.random_ids({steps, streams}, kSymbols);
  const Tensor targets = bench.random_ids(ids.shape, kSymbols);
  const Tensor y = bench.zeros({steps, streams, hidden}), dy = bench.zeros(y.shape);
  const Shape carried{layers, streams, hidden};
  const RnnState memory{bench.zeros(carried),
                        describe(cell).has_cell_state ? bench.zeros(carried) : Tensor{}};
  const std::unique_ptr<RnnPlan> plan = kernels.make_rnn(spec);
  const std::unique_ptr<RnnPass> pass = plan->make_pass();
  const RnnCall call{ids, y, memory, memory};
  const auto take_step = [&] {
    plan->set_weights(values.layers);
    pass->forward(call);
    kernels.linear_softmax_loss({.x = y,
                                 .weight = values.weight,
                                 .bias = values.bias,
                                 .targets = targets,
                                 .totals = {&tally, DType::f32, {2}},
                                 .dx = dy,
                                 .dweight = gradients.weight,
                                 .dbias = gradients.bias});
    pass->backward(call, {.y = dy, .weights = gradients.layers});
    kernels.adam_update(update);
  };
  take_step();  // maps the work space
  while (state.KeepRunning()) take_step();
  const std::int64_t weights =
      hidden * (describe(cell).gates * hidden * (2 * layers - 1) + kSymbols);
  report_flops(state, 6.0 * static_cast<double>(steps * streams * weights));
  state.SetItemsProcessed(state.iterations() * steps * streams);
}

void step_shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"layers", "units", "streams", "steps"});
  benchmark->UseRealTime()->Unit(benchmark::kMillisecond);
  benchmark->Args({2, 128, 20, 10})->Args({2, 128, 50, 50})->Args({2, 203, 27, 31});
  benchmark->Args({3, 512, 64, 100});
}
BENCHMARK_CAPTURE(step, lstm, Cell::lstm, Precision::fp32)->Apply(step_shapes);
BENCHMARK_CAPTURE(step, gru, Cell::gru, Precision::fp32)->Apply(step_shapes);
BENCHMARK_CAPTURE(step, rnn, Cell::rnn, Precision::fp32)->Apply(step_shapes);
BENCHMARK_CAPTURE(step, lstm_bf16, Cell::lstm, Precision::bf16)->Apply(step_shapes);

}  // namespace
}  // namespace cairnn
