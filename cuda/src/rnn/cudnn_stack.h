#pragma once

#include <cstdint>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "kernels/kernels.h"
#include "rnn/method.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// cuDNN's side of a stack of recurrent layers: its descriptors, and every buffer that it touches.
/// They are its own, so that they have the element type and alignment that cuDNN wants, and stay
/// untouched from the forward pass to the end of the backward pass. All start as zeros.
class CudnnStack {
 public:
  /// One gate's [hidden, width] matrix and its bias.
  struct Gate {
    MatrixView matrix;
    MatrixView bias;
  };
  enum class Side { input, recurrent };
  enum class Space { weights, gradients };

  /// A stretch of time that one call covers. Its inputs lie inside the stack's x and dx.
  struct Chunk {
    std::int64_t first_step = 0;
    std::int64_t steps = 0;
    MatrixView x, y, dx, dy;
  };
  struct State {
    MatrixView h, c;
  };

  /// The input is dense: the spec's one_hot and dropout are ignored. The passes queue on
  /// `cudnn_stream`; they must follow the compute stream, which clears the buffers.
  CudnnStack(Context& context, CudnnStream& cudnn_stream, const RnnSpec& spec,
             const RnnMethod& method);

  CudaStream& stream() const { return cudnn_stream_.stream(); }
  Gate gate(Space space, std::int64_t layer, Side side, std::int64_t index) const;
  const Chunk& chunk(std::int64_t index) const { return calls_[index].chunk; }
  const State& state_after(std::int64_t chunks) const { return states_[chunks]; }

  /// From a chunk's x to its y. Chunks go in the order of time.
  void forward(std::int64_t index);
  /// From a chunk's dy to its dx. Chunks go against the order of time.
  void backward_data(std::int64_t index);
  /// Overwrites the gradients, after the data's pass over all chunks.
  void backward_weights();

  /// The rows are padded with zeros to a multiple of 8, as tensor cores want.
  MatrixView x, dx;

 private:
  using DropoutDescriptor = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;
  using RnnDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
  using DataDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
  using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  struct Buffer {
    void* data = nullptr;
    std::size_t bytes = 0;
  };
  struct Call {
    Chunk chunk;
    DataDescriptor x_layout, y_layout;
    Buffer reserve;
  };

  void describe_rnn(const RnnMethod& method);
  DataDescriptor describe_sequence(std::int64_t steps, std::int64_t width) const;
  TensorDescriptor describe_state() const;
  void allocate(std::int64_t chunks);
  /// Returns the bytes of work space that the call needs.
  std::size_t add_call(std::int64_t first_step, std::int64_t steps);
  Buffer new_buffer(std::size_t bytes);
  MatrixView new_view(std::int64_t rows, std::int64_t width);
  State new_state();

  Context& context_;
  CudnnStream& cudnn_stream_;
  RnnSpec spec_;
  std::int64_t input_width_;
  Element element_;
  cudnnDataType_t data_type_ = element_ == Element::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  cudnnForwardMode_t mode_ = spec_.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
  DropoutDescriptor no_dropout_;
  RnnDescriptor rnn_;
  TensorDescriptor state_layout_;
  std::vector<Call> calls_;
  /// Before each chunk, and after the last. The gradients at the two ends are null.
  std::vector<State> states_, state_gradients_;
  Buffer weights_, gradients_, work_;
  std::vector<Memory> memory_;
};

}  // namespace cairnn::cuda
