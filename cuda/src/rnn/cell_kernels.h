#pragma once

// What a cell gives the layers that run on our own kernels. Each row of a step has `slots` values
// for each unit: the input's product for each gate, then the recurrent product for each, and then
// the cell's own. The backward pass replaces the products with their gradients.

#include <array>
#include <cstdint>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// One layer's arrays, for all its steps. A row is one stream of one step, and an array that the
/// layer lacks has no columns.
struct Sweep {
  std::int64_t steps, streams, hidden;
  Matrix slots;
  /// The state that each step starts from, and the one that it leaves. Without resets, the first is
  /// the second a step earlier; with them, the time loop fills it.
  Matrix h_before, c_before, h, c;
  Matrix initial_h, initial_c;
  /// Under a projection, the cell's own output.
  Matrix unprojected;
  const float *bias_ih, *bias_hh;
  const float* vectors[kMostCellVectors];
  const int *lengths, *resets;  ///< or null
  /// Under a projection, the time loop turns dy into the whole gradient of h.
  Matrix dy;
  /// A row for each stream. They go in as the last state's gradient, and come out as the first's.
  Matrix dh, dc;
};

/// A recurrent product for some gates, and the equations that follow it.
struct CellStage {
  static constexpr int kState = -1;

  /// The kernels that take one time step through it.
  void (*forward)(CudaStream& stream, const Sweep& sweep, std::int64_t time);
  void (*backward)(CudaStream& stream, const Sweep& sweep, std::int64_t time);
  std::int64_t first_gate, gates;
  /// What the weights multiply. For the first stage that is h, and for a later one a slot, whose
  /// gradient then arrives in the next slot.
  std::int64_t operand;
};
inline constexpr std::size_t kMostStages = 2;

struct ResidentLayout;

/// The kernels that take a layer through all its time steps.
struct ResidentKernels {
  using Kernel = void (*)(Sweep sweep, ResidentLayout layout);

  Kernel forward, backward;
  int held_tiles;  ///< of the recurrent weights, in each thread's registers
  int constants;   ///< the floats of shared memory that a unit takes for its biases and vectors
};

struct CellKernels {
  std::int64_t slots;
  std::vector<CellStage> stages;
  ResidentKernels resident;
  /// The first slot whose sum over all rows is the gradient: of each bias, and of each vector.
  std::array<std::int64_t, 2> bias_slots;
  std::array<std::int64_t, kMostCellVectors> vector_slots = {};
};

CellKernels rnn_kernels();
CellKernels rnn_relu_kernels();
CellKernels lstm_kernels();
CellKernels gru_kernels();
CellKernels gru_reset_before_kernels();
CellKernels layer_norm_lstm_kernels();

}  // namespace cairnn::cuda
