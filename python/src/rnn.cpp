// The calls take DLPack capsules in lists, as cairnn/_core.pyi spells out. A step of a stream takes
// only microseconds, so they read the capsules where they lie, and keep none.

#include "rnn.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "cairnn/core/error.h"
#include "long_call.h"
#include "rnn_tensors.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

/// GOMP_parallel and omp_get_thread_num, which GCC's, LLVM's and Intel's runtimes all have.
using OpenMpParallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
std::atomic<OpenMpParallel> openmp_parallel = nullptr;
std::atomic<int (*)()> openmp_thread_number = nullptr;

void use_openmp(std::uintptr_t parallel, std::uintptr_t thread_number) {
  // NOLINTBEGIN(performance-no-int-to-ptr)
  openmp_thread_number = reinterpret_cast<int (*)()>(thread_number);
  openmp_parallel = reinterpret_cast<OpenMpParallel>(parallel);
  // NOLINTEND(performance-no-int-to-ptr)
}

/// It always asks for all threads, since GCC's runtime ends those that a region leaves out.
cpu::ParallelRegion openmp_region(int threads) {
  const OpenMpParallel parallel = openmp_parallel;
  if (parallel == nullptr) return {};
  return [parallel, threads](std::function<void(int)> body) {
    parallel(
        [](void* erased) {
          (*static_cast<decltype(body)*>(erased))(openmp_thread_number.load()());
        },
        &body, threads, 0);
  };
}

/// By torch.nn.RNNBase's `mode`.
Cell cell_named(std::string_view mode) {
  if (mode == "LSTM") return Cell::lstm;
  if (mode == "GRU") return Cell::gru;
  if (mode == "RNN_TANH") return Cell::rnn;
  if (mode == "RNN_RELU") return Cell::rnn_relu;
  if (mode == "LAYER_NORM_LSTM") return Cell::layer_norm_lstm;
  throw InputError("there is no cell " + std::string(mode));
}

/// What the forward and the backward call share.
class Call {
 public:
  /// `stack` is a cairnn.torch._stack.Stack, and `inputs` has x, h, c and then the weights.
  Call(const nb::tuple& stack, const nb::list& inputs, nb::handle batch_sizes, nb::handle resets,
       bool bf16, int threads)
      : arguments{.cell = cell_named(nb::cast<std::string_view>(stack[0])),
                  .input_size = nb::cast<std::int64_t>(stack[1]),
                  .hidden_size = nb::cast<std::int64_t>(stack[2]),
                  .layers = nb::cast<std::int64_t>(stack[3]),
                  .projection_size = nb::cast<std::int64_t>(stack[4]),
                  .bidirectional = static_cast<bool>(nb::bool_(stack[5])),
                  .bias = static_cast<bool>(nb::bool_(stack[6])),
                  .batch_sizes = CallTensors::elements<const std::int64_t>(batch_sizes),
                  .resets = CallTensors::elements<const std::int32_t>(resets),
                  .precision = bf16 ? Precision::bf16 : Precision::fp32,
                  .threads = threads,
                  .region = openmp_region(threads)} {
    if (const auto sizes = arguments.batch_sizes; !sizes.empty()) {
      arguments.steps = std::ssize(sizes);
      arguments.streams = sizes.front();
      std::uint64_t rows = 0;  // it wraps only for sizes that the library refuses
      for (const std::int64_t size : sizes) rows += size;
      rows_ = {static_cast<std::int64_t>(rows)};
    } else {
      const auto& x = CallTensors::describe(inputs[0], nb::dtype<float>());
      if (x.ndim != 3) throw InputError("sequences that are not packed have three axes");
      arguments.steps = x.shape[0];
      arguments.streams = x.shape[1];
      rows_ = {arguments.steps, arguments.streams};
    }
    arguments.input = values(inputs, arguments.input_size, /*is_written=*/false);
    weights_ = weights(inputs, /*is_written=*/false);
    arguments.weights = weights_;
  }

  cpu::RnnValues values(const nb::list& all, std::int64_t features, bool is_written) {
    return {CallTensors::sequences(all[0], rows_.with_axis(rows_.rank(), features)),
            tensors_.dense(all[1], is_written), tensors_.dense(all[2], is_written)};
  }
  cpu::RnnValues outputs(const nb::list& all, bool is_written) {
    const std::int64_t width =
        arguments.projection_size > 0 ? arguments.projection_size : arguments.hidden_size;
    return values(all, (arguments.bidirectional ? 2 : 1) * width, is_written);
  }
  std::vector<Tensor> weights(const nb::list& all, bool is_written) {
    std::vector<Tensor> flat;
    flat.reserve(all.size());
    for (std::size_t i = 3; i < all.size(); ++i) flat.push_back(tensors_.dense(all[i], is_written));
    return flat;
  }

  cpu::RnnArguments arguments;

 private:
  CallTensors tensors_;
  Shape rows_;
  std::vector<Tensor> weights_;
};

template <class Work>
void without_gil(const Work& work) {
  LongCall::run([&work](LongCall& /*call*/) { work(); });
}

/// An object with __dlpack__, which owns the memory.
template <class T>
nb::object exported(Memory memory, std::span<const std::size_t> shape) {
  void* data = memory.get();
  const nb::capsule owner(new Memory(std::move(memory)),
                          [](void* owned) noexcept { delete static_cast<Memory*>(owned); });
  return nb::cast(nb::ndarray<T>(data, shape.size(), shape.data(), owner));
}

nb::object empty(const std::vector<std::size_t>& shape) {
  std::size_t bytes = sizeof(float);
  for (const std::size_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
  }
  return exported<float>(cpu::allocate_reused(bytes), shape);
}

nb::object forward(const nb::tuple& stack, const nb::list& inputs, nb::handle batch_sizes,
                   nb::handle resets, bool bf16, int threads, const nb::list& outputs,
                   bool for_backward) {
  Call call(stack, inputs, batch_sizes, resets, bf16, threads);
  const cpu::RnnValues output = call.outputs(outputs, /*is_written=*/true);
  cpu::RnnReserve reserve;
  without_gil([&] { reserve = cpu::rnn_forward(call.arguments, output, for_backward); });
  if (!for_backward) return nb::none();
  return exported<std::uint8_t>(std::move(reserve.memory), {&reserve.bytes, 1});
}

void backward(const nb::tuple& stack, const nb::list& inputs, nb::handle batch_sizes,
              nb::handle resets, bool bf16, int threads, nb::handle reserve,
              const nb::list& output_gradients, const nb::list& input_gradients) {
  Call call(stack, inputs, batch_sizes, resets, bf16, threads);
  const auto bytes = std::as_writable_bytes(CallTensors::elements<std::uint8_t>(reserve));
  const cpu::RnnValues of_output = call.outputs(output_gradients, /*is_written=*/false);
  const cpu::RnnValues of_input =
      call.values(input_gradients, call.arguments.input_size, /*is_written=*/true);
  const std::vector<Tensor> of_weights = call.weights(input_gradients, /*is_written=*/true);
  without_gil([&] { cpu::rnn_backward(call.arguments, bytes, of_output, of_input, of_weights); });
}

}  // namespace

void bind_rnn(nb::module_& module) {
  const auto optional = nb::arg().none();
  const nb::arg needed;
  module.def("empty", empty);
  module.def("use_openmp", use_openmp);
  module.def("rnn_forward", forward, needed, needed, optional, optional, needed, needed, needed,
             needed);
  module.def("rnn_backward", backward, needed, needed, optional, optional, needed, needed, optional,
             needed, needed);
}

}  // namespace cairnn::python
