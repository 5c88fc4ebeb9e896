#pragma once

#include <memory>

#include "cairnn/core/rnn_plan.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// The cell that cuDNN lacks, from cuBLAS products and our own kernels. Only the recurrent
/// products stay in the time loop; the others are made once for the whole sequence.
std::unique_ptr<RnnPlan> make_reset_before_gru(Context& context, const RnnSpec& spec);

}  // namespace cairnn::cuda
