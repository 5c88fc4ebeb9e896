#pragma once

#include <cudnn.h>

#include "sim/dense.h"

namespace cairnn::sim {

/// A matrix and a bias row, with the gates stacked in the order of cuDNN's linLayerID.
struct Affine {
  Dense matrix;  ///< [gates * hidden, width]
  Dense bias;    ///< [1, gates * hidden]
};

/// Where a layer is less than exact.
struct Arithmetic {
  Fraction products = Fraction::fp32;  ///< their factors
  Fraction storage = Fraction::fp32;   ///< gates, states and gradients between two kernels
  bool approximate_tanh = false;
};

/// One recurrent layer, written out from the equations in cuDNN's API reference. Sequences have a
/// row for each stream at each step.
class RnnLayer {
 public:
  /// `projection` has no rows if there is none.
  RnnLayer(cudnnRNNMode_t cell, Arithmetic arithmetic, Affine input, Affine recurrent,
           Dense projection);

  /// Returns the output. `h` and `c` go from the initial state to the final one.
  Dense forward(const Dense& x, Dense& h, Dense& c);
  /// Returns the input's gradient. `dh` and `dc` go from the final state's to the initial one's.
  Dense backward(const Dense& dy, Dense& dh, Dense& dc);
  Affine input_gradient() const;
  Affine recurrent_gradient() const;
  Dense projection_gradient() const { return multiply(dprojected_.transposed(), unprojected_); }

 private:
  float tanh(float x) const;
  float logistic(float x) const { return 0.5F + 0.5F * tanh(0.5F * x); }
  Dense multiply(const Dense& a, const Dense& b) const;
  Dense stored(Dense values) const;
  /// From the state before to the state after, for one unit of one row.
  void step_forward(int row, int unit, float& h, float& c) const;
  /// From the gradients of the state after to their direct parts in those of the state before.
  void step_backward(int row, int unit, float& dh, float& dc);

  cudnnRNNMode_t cell_;
  Arithmetic arithmetic_;
  Affine input_, recurrent_;
  Dense projection_;
  int hidden_;
  int streams_ = 0;
  Dense x_, h_before_, c_before_, unprojected_, dprojected_;
  Dense from_input_, from_state_, dfrom_input_, dfrom_state_;
};

}  // namespace cairnn::sim
