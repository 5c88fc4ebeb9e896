#pragma once

#include <memory>

#include "cairnn/core/kernels.h"
#include "context.h"
#include "rnn_planner.h"

namespace cairnn::cuda {

std::unique_ptr<Kernels> make_kernels(Context& context, RnnPlanner& planner);

}  // namespace cairnn::cuda
