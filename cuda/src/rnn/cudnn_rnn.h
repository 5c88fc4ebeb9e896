#pragma once

#include <memory>

#include "cairnn/core/rnn_plan.h"
#include "rnn/method.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// A plan for any cell but gru_reset_before.
std::unique_ptr<RnnPlan> make_cudnn_rnn(Context& context, const RnnSpec& spec,
                                        const RnnMethod& method);

}  // namespace cairnn::cuda
