#pragma once

#include <vector>

#include "cairnn/core/linear_loss.h"
#include "gemm/gemm.h"

namespace cairnn::cpu {

/// Kernels::linear_softmax_loss. Its memory grows with the layer, and never with the rows.
class LinearLossKernel {
 public:
  explicit LinearLossKernel(const Gemm& gemm);
  ~LinearLossKernel();

  void run(const LinearLoss& problem);

 private:
  struct Task;
  class Call;

  const Gemm& gemm_;
  std::vector<Task> tasks_;
  Buffer memory_;
};

}  // namespace cairnn::cpu
