#pragma once

// The CPU's recurrent kernels as two functions on the caller's memory, for use under another
// framework's autograd. They need no device and no plan, and remember no weights: sizes and values
// may change from call to call. Any threads may call them at once.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "cairnn/core/device.h"

namespace cairnn::cpu {

/// Lends threads, as an OpenMP parallel region does: it calls body(0) on the calling thread, and
/// meanwhile body(1), body(2) and so on, each on another. It may have more or fewer than are
/// wanted.
using ParallelRegion = std::function<void(const std::function<void(int)>& body)>;

/// Floats [steps, streams, features], with strides that count elements. If they are packed, the
/// rows of all steps follow each other, `stream_stride` apart, and `step_stride` is not used.
struct Sequences {
  float* data = nullptr;
  std::int64_t step_stride = 0;
  std::int64_t stream_stride = 0;
  std::int64_t feature_stride = 1;  ///< always 1 in what is written
};

/// What goes into a stack or comes out of it, or the gradients of that. Whatever is absent is read
/// as zeros, and is not written.
struct RnnValues {
  Sequences sequences;  ///< of input_size features going in, and directions * width coming out
  Tensor h;             ///< [layers * directions, streams, width]; the width is the projection's
  Tensor c;             ///< [layers * directions, streams, hidden_size], for an LSTM alone
};

/// A stack of layers, with the meanings of torch.nn's, and the input of one call.
struct RnnArguments {
  Cell cell = Cell::lstm;
  std::int64_t input_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t layers = 1;
  std::int64_t projection_size = 0;
  bool bidirectional = false;
  bool bias = true;
  /// For each direction of each layer, those that it has of weight_ih, weight_hh, bias_ih, bias_hh,
  /// weight_hr, gain_ih, gain_hh, gain_c and bias_c.
  std::span<const Tensor> weights;

  std::int64_t steps = 0;
  std::int64_t streams = 0;
  /// Unless empty, the sequences are packed, and only the first batch_sizes[t] have step t.
  std::span<const std::int64_t> batch_sizes;
  /// Empty, or a flag for each row, step by step. Not 0 zeroes the state between that step and the
  /// one before it, which the second direction meets the other way round.
  std::span<const std::int32_t> resets;
  RnnValues input;  ///< its sequences must be present

  /// bf16 allows products of that precision. They are used where they are faster.
  Precision precision = Precision::fp32;
  int threads = 1;        ///< at most
  ParallelRegion region;  ///< without one, a call starts and ends its own threads
};

/// What a forward call keeps for a backward one. It is plain bytes, which may be moved elsewhere.
struct RnnReserve {
  Memory memory;
  std::size_t bytes = 0;
};

/// Uninitialised memory from the pool that holds the reserves. For a large result it spares a page
/// fault for each 4 KiB. The pool keeps at most a quarter more than was lately in use at once.
Memory allocate_reused(std::size_t bytes);

/// The reserve is empty unless `for_backward`. Throws InputError if the arguments do not fit each
/// other, and DeviceError for lack of memory.
RnnReserve rnn_forward(const RnnArguments& arguments, const RnnValues& output, bool for_backward);

/// Takes the arguments of a forward call, and overwrites the gradients of its input and, in their
/// order, of its weights. It uses the reserve up. If that is used, empty, or from another number
/// of threads, it first repeats the forward call.
void rnn_backward(const RnnArguments& arguments, std::span<std::byte> reserve,
                  const RnnValues& output_gradients, const RnnValues& input_gradients,
                  std::span<const Tensor> weight_gradients);

}  // namespace cairnn::cpu
