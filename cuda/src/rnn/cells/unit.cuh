#pragma once

// What a cell's equations are written in. They exist once, and do not know where a unit's values
// lie: stepwise.cuh keeps them in global memory, and resident/kernels.cuh in registers. Either way
// the backward pass computes the gates again instead of keeping them.
//
// A stage's `forward` and `backward` take a Unit. If it has kSpansRow they take a row instead,
// which is all the units of one sequence, shared out over a block:
//   row.for_units(body)        calls body(unit) for this thread's units, the same ones each time
//   row.sum(values, factor)    as sum_over_block
//   row.hidden()               the number of units

#include "kernels/common.cuh"
#include "rnn/cell_kernels.h"

namespace cairnn::cuda {

/// One hidden unit of one sequence, at one step. `Values` gives it
///   slot(k), h(), c(), dh(), dc()                     to read and write;
///   h_before(), c_before(), dy(), is_padding()        to read;
///   bias_ih(gate), bias_hh(gate), vector(which, part) its share of the weights;
///   sigmoid(x).
/// The gradient of h is dh + dy. The cell replaces dh and dc with what reaches the step before,
/// other than through a product.
template <int kGates, class Values>
struct Unit : Values {
  __device__ float from_input(int gate) { return this->slot(gate) + this->bias_ih(gate); }
  __device__ float from_state(int gate) { return this->slot(kGates + gate) + this->bias_hh(gate); }
  __device__ float sum(int gate) { return from_input(gate) + from_state(gate); }
  __device__ void set_gradient(int gate, float gradient) {
    this->slot(gate) = this->slot(kGates + gate) = gradient;
  }
  /// Returns the gradient of h, and leaves none for the step before.
  __device__ float take_dh() {
    const float whole = this->dh() + this->dy();
    this->dh() = 0;
    return whole;
  }
};

/// The base of a stage's equations. See CellStage.
template <int kFirst, int kCount, int kOperandSlot = CellStage::kState>
struct Stage {
  static constexpr int kFirstGate = kFirst, kGates = kCount, kOperand = kOperandSlot;
  static constexpr bool kSpansRow = false;
};

/// An LSTM's gates. Padding keeps c as it is, which also zeroes the gradients of i, f and g.
struct LstmGates {
  template <class U, class Sum>
  __device__ LstmGates(U& u, Sum sum)
      : i(u.sigmoid(sum(0))), f(u.sigmoid(sum(1))), g(tanhf(sum(2))), o(u.sigmoid(sum(3))) {
    if (!u.is_padding()) return;
    i = 0;
    f = 1;
  }

  float i, f, g, o;
};

/// Runs a stage's equations on a row.
template <class Equations, bool kForward, class Row>
__device__ void apply_to_row(Row& row) {
  const auto apply = [](auto& to) {
    if constexpr (kForward) {
      Equations::forward(to);
    } else {
      Equations::backward(to);
    }
  };
  if constexpr (Equations::kSpansRow) {
    apply(row);
  } else {
    row.for_units(apply);
  }
}

}  // namespace cairnn::cuda
