#pragma once

// cuDNN's side of a stack of recurrent layers: its descriptors, and every buffer that it touches.
// They are its own, so that they have the element type and alignment that cuDNN wants, and stay
// untouched from the forward pass to the end of the backward pass. All start as zeros.

#include <cstdint>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "kernels/kernels.h"
#include "rnn/matrix_pool.h"
#include "rnn/method.h"

namespace cairnn::cuda {

struct CudnnBuffer {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// What all calls of the layers share.
class CudnnLayers {
 public:
  /// One gate's [hidden, width] matrix and its bias, or the projection, which has no bias.
  struct Gate {
    MatrixView matrix;
    MatrixView bias;
  };
  enum class Space { weights, gradients };

  /// The input is dense: the spec's one_hot and dropout are ignored. The passes queue on
  /// `cudnn_stream`; they must follow the compute stream, which clears the buffers.
  CudnnLayers(Context& context, CudnnStream& cudnn_stream, const RnnSpec& spec,
              const RnnMethod& method);

  Gate gate(Space space, std::int64_t layer, RnnWeight matrix, std::int64_t index) const;

 private:
  friend class CudnnStack;
  using DropoutDescriptor = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;
  using RnnDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;

  void describe_rnn(const RnnMethod& method);

  Context& context_;
  CudnnStream& cudnn_stream_;
  RnnSpec spec_;
  std::int64_t input_width_;
  Element element_;
  cudnnDataType_t data_type_ = element_ == Element::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  DropoutDescriptor no_dropout_;
  RnnDescriptor rnn_;
  MatrixPool pool_{context_};
  CudnnBuffer weights_, gradients_;
  CudnnBuffer work_;  ///< its calls share it, since they queue on one stream
};

/// What one call of them keeps.
class CudnnStack {
 public:
  /// A stretch of time that one call covers. Its inputs lie inside the stack's x and dx.
  struct Chunk {
    std::int64_t first_step = 0;
    std::int64_t steps = 0;
    MatrixView x, y, dx, dy;
  };
  struct State {
    MatrixView h, c;
  };
  /// Which of the states at the two ends have a gradient.
  struct Ends {
    bool initial, last;
  };

  /// The layers must outlive it.
  CudnnStack(CudnnLayers& layers, std::int64_t chunks);

  CudaStream& stream() const { return layers_.cudnn_stream_.stream(); }
  const Chunk& chunk(std::int64_t index) const { return calls_[index].chunk; }
  const State& state_after(std::int64_t chunks) const { return states_[chunks]; }
  const State& gradient_after(std::int64_t chunks) const { return state_gradients_[chunks]; }

  /// From a chunk's x to its y. Chunks go in the order of time.
  void forward(std::int64_t index);
  /// From a chunk's dy to its dx. Chunks go against the order of time.
  void backward_data(std::int64_t index, Ends ends);
  /// Overwrites the layers' gradients, after the data's pass over all chunks.
  void backward_weights();

  /// The rows are padded with zeros to a multiple of 8, as tensor cores want.
  MatrixView x, dx;

 private:
  using DataDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
  using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  struct Call {
    Chunk chunk;
    DataDescriptor x_layout, y_layout;
    CudnnBuffer reserve;
  };

  cudnnHandle_t cudnn() const { return layers_.cudnn_stream_.cudnn(); }
  DataDescriptor describe_sequence(std::int64_t steps, std::int64_t width) const;
  TensorDescriptor describe_state(std::int64_t width) const;
  /// Returns the bytes of work space that the call needs.
  std::size_t add_call(std::int64_t first_step, std::int64_t steps);
  MatrixView new_view(std::int64_t rows, std::int64_t width);
  State new_state();

  const CudnnLayers& layers_;
  const RnnSpec& spec_ = layers_.spec_;
  cudnnForwardMode_t mode_ = spec_.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
  TensorDescriptor h_layout_ = describe_state(spec_.width());
  TensorDescriptor c_layout_ = describe_state(spec_.hidden_size);
  MatrixPool pool_{layers_.context_};
  std::vector<Call> calls_;
  std::vector<State> states_, state_gradients_;  ///< before each chunk, and after the last
  const CudnnBuffer& work_ = layers_.work_;
};

}  // namespace cairnn::cuda
