// Takes the place of cuda_loaded.cpp in a program that links a CUDA plug-in's code, as the
// simulator's programs do.

#include "plugin_loader.h"

namespace cairnn {

bool built_with_cuda() { return true; }

const CudaPlugin& cuda_plugin() { return *cairnn_cuda_plugin(); }

}  // namespace cairnn
