#pragma once

#include <memory>

#include "cairnn/core/kernels.h"
#include "rnn/planner.h"
#include "runtime/context.h"

namespace cairnn::cuda {

std::unique_ptr<Kernels> make_kernels(Context& context, RnnPlanner& planner);

}  // namespace cairnn::cuda
