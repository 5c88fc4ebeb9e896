#pragma once

#include <cstdint>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "context.h"
#include "kernels/kernels.h"

namespace cairnn::cuda {

/// cuDNN's side of a stack of recurrent layers: its descriptors, and every buffer that it touches.
/// They are its own, so that they have the element type and alignment that cuDNN wants, and stay
/// untouched from the forward pass to the end of the backward pass. All start as zeros.
class CudnnStack {
 public:
  /// One gate's [hidden, width] matrix and its bias.
  struct Gate {
    Place matrix;
    Place bias;
  };
  enum class Side { input, recurrent };
  enum class Space { weights, gradients };

  /// `input_width` takes the place of the spec's input size.
  CudnnStack(Context& context, const RnnSpec& spec, std::int64_t input_width,
             cudnnRNNAlgo_t algorithm);

  Gate gate(Space space, std::int64_t layer, Side side, std::int64_t index) const;

  /// From x, hx and cx to y, hy and cy.
  void forward();
  /// From dy to dx and the gradients, which are overwritten.
  void backward();

  Place x, y, hx, hy, cx, cy, dx, dy;

 private:
  using DropoutDescriptor = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;
  using RnnDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
  using DataDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
  using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  struct Buffer {
    void* data = nullptr;
    std::size_t bytes = 0;
  };

  void describe_rnn(cudnnRNNAlgo_t algorithm);
  DataDescriptor describe_sequence(std::int64_t width) const;
  TensorDescriptor describe_state() const;
  void allocate();
  Buffer new_buffer(std::size_t bytes);
  Place new_place(std::int64_t rows, std::int64_t width);
  cudnnDataType_t data_type() const;
  cudnnForwardMode_t mode() const;

  Context& context_;
  RnnSpec spec_;
  std::int64_t input_width_;
  Element element_;
  DropoutDescriptor no_dropout_;
  RnnDescriptor rnn_;
  DataDescriptor x_layout_;
  DataDescriptor y_layout_;
  TensorDescriptor state_layout_;
  Buffer weights_, gradients_, work_, reserve_;
  std::vector<Memory> memory_;
};

}  // namespace cairnn::cuda
