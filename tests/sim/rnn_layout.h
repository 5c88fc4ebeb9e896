#pragma once

#include <cudnn.h>

#include <cstddef>
#include <string>
#include <utility>

#include "sim/dense.h"
#include "sim/rnn_layer.h"

namespace cairnn::sim {

/// A matrix of fp32 or bf16 elements in device memory. A null one reads as zeros.
struct Stored {
  const void* data = nullptr;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  int rows = 0;
  int columns = 0;

  std::size_t bytes() const;
  Dense read() const;
  void write(const Dense& values) const;
  void add(const Dense& part) const;
};

/// What the real cuDNN holds in an RNN descriptor, and a weight space for it that defeats every
/// guess: the gates lie in reverse order, with gaps of odd sizes between them.
struct RnnLayout {
  explicit RnnLayout(cudnnRNNDescriptor_t descriptor);

  /// Each checks a descriptor against this one, and the memory against the descriptor.
  Stored sequence(cudnnRNNDataDescriptor_t descriptor, int columns, const void* data) const;
  Stored state(cudnnTensorDescriptor_t descriptor, int streams, int columns,
               const void* data) const;

  int gates() const;
  bool projects() const { return output < hidden; }
  /// The number of linLayerIDs. A projection has the last.
  int ids() const { return 2 * gates() + (projects() ? 1 : 0); }
  bool is_persistent() const { return algorithm != CUDNN_RNN_ALGO_STANDARD; }
  Arithmetic arithmetic() const;
  /// For the trace.
  std::string description() const;
  /// Of a forward pass or of the data's backward pass, as Work counts time.
  double duration(int steps) const;

  std::size_t weight_bytes() const;
  Stored matrix(const void* space, int layer, int id) const;
  Stored bias(const void* space, int layer, int id) const;
  /// The gates from linLayerID `first_id` on.
  Affine read(const void* space, int layer, int first_id) const;
  void add(void* space, int layer, int first_id, const Affine& values) const;
  /// It has no rows if there is none.
  Dense read_projection(const void* space, int layer) const;
  void require_zero_gaps(const void* space) const;

  /// They rise and fall with the shape, so a size that was asked for another one does not do.
  std::size_t work_bytes(cudnnForwardMode_t mode, int rows) const;
  std::size_t reserve_bytes(cudnnForwardMode_t mode, int rows) const;

  cudnnRNNAlgo_t algorithm{};  ///< the one that runs, which may not be the descriptor's
  cudnnRNNMode_t cell{};
  cudnnDataType_t type{};
  cudnnMathType_t math{};
  int input = 0;
  int hidden = 0;
  int output = 0;  ///< the width of h
  int layers = 0;

 private:
  int height(int id) const { return id < 2 * gates() ? hidden : output; }
  int width(int layer, int id) const {
    return layer == 0 && id < gates() ? input : (id < 2 * gates() ? output : hidden);
  }
  /// In bytes; a gap comes first.
  std::size_t gate_start(int layer, int id) const;
};

/// The steps and streams of a data descriptor.
std::pair<int, int> sequence_shape(cudnnRNNDataDescriptor_t descriptor);

}  // namespace cairnn::sim
