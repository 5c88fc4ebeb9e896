#pragma once

#include <memory>

#include "cairnn/core/rnn_plan.h"
#include "context.h"

namespace cairnn::cuda {

/// A plan with a persistent algorithm, which has been replayed from a graph and has given the
/// standard algorithm's results. cuDNN accepts such algorithms for sizes that they cannot run, and
/// each size has kernels of its own, so the check at start-up does not vouch for them.
/// Throws DeviceError if the plan fails or differs.
std::unique_ptr<RnnPlan> make_tried_rnn(Context& context, const RnnSpec& spec,
                                        cudnnRNNAlgo_t algorithm);

}  // namespace cairnn::cuda
