#pragma once

#include <memory>

#include "cairnn/core/rnn_plan.h"
#include "gemm/gemm.h"

namespace cairnn::cpu {

/// `products` must outlive the plan.
std::unique_ptr<RnnPlan> make_rnn_plan(const Products& products, const RnnSpec& spec);

}  // namespace cairnn::cpu
