#pragma once

#include <memory>

#include "cairnn/core/collective.h"
#include "cairnn/core/replicas.h"
#include "runtime/gpu.h"
#include "runtime/stream.h"

namespace cairnn::cuda {

/// See Device::make_collective. Throws InputError on every replica if two share a GPU.
std::unique_ptr<Collective> make_nccl_collective(Gpu& gpu, CudaStream& compute, Control& control);

}  // namespace cairnn::cuda
