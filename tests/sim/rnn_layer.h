#pragma once

#include <cudnn.h>

#include "sim/dense.h"

namespace cairnn::sim {

/// A matrix and a bias row, with the gates stacked in the order of cuDNN's linLayerID.
struct Affine {
  Dense matrix;  ///< [gates * hidden, width]
  Dense bias;    ///< [1, gates * hidden]
};

/// One recurrent layer, written out from the equations in cuDNN's API reference. Sequences have a
/// row for each stream at each step.
class RnnLayer {
 public:
  RnnLayer(cudnnRNNMode_t cell, Fraction fraction, Affine input, Affine recurrent);

  /// Returns the output. `h` and `c` go from the initial state to the final one.
  Dense forward(const Dense& x, Dense& h, Dense& c);
  /// Returns the input's gradient.
  Dense backward(const Dense& dy);
  Affine input_gradient() const;
  Affine recurrent_gradient() const;

 private:
  /// From the state before to the state after, for one unit of one row.
  void step_forward(int row, int unit, float& h, float& c) const;
  /// From the gradients of the state after to their direct parts in those of the state before.
  void step_backward(int row, int unit, float& dh, float& dc);

  cudnnRNNMode_t cell_;
  Fraction fraction_;
  Affine input_, recurrent_;
  int hidden_;
  int streams_ = 0;
  Dense x_, h_before_, c_before_;
  Dense from_input_, from_state_, dfrom_input_, dfrom_state_;
};

}  // namespace cairnn::sim
