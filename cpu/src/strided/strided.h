#pragma once

#include <memory>

#include "cairnn/core/strided_kernels.h"
#include "gemm/gemm.h"

namespace cairnn::cpu {

/// `gemm` must outlive the result.
std::unique_ptr<StridedKernels> make_strided_kernels(const Gemm& gemm);

}  // namespace cairnn::cpu
