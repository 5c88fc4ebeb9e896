#pragma once

#include "rnn/resident/kernels.cuh"
#include "rnn/stepwise.cuh"

namespace cairnn::cuda {

/// All of a cell's kernels, from the equations of its stages. With `kHeldTiles` too high they spill
/// registers, which the build reports. The biases' gradients are taken to be the products'.
template <Cell kCell, int kSlots, int kHeldTiles, class... Stages>
CellKernels make_kernels() {
  static_assert(sizeof...(Stages) <= kMostStages);
  using Shape = ResidentCell<kCell, kSlots, kHeldTiles>;
  return {.slots = kSlots,
          .stages = {{run_step<Shape::kGates, Stages, true>, run_step<Shape::kGates, Stages, false>,
                      Stages::kFirstGate, Stages::kGates, Stages::kOperand}...},
          .resident = {resident_forward_kernel<Shape, Stages...>,
                       resident_backward_kernel<Shape, Stages...>, kHeldTiles, Shape::kConstants},
          .bias_slots = {0, Shape::kGates}};
}

}  // namespace cairnn::cuda
