// Keep this file to the two functions that cuda_linked.cpp also defines: the linker leaves it in
// the archive only while nothing else in it is needed.

#include <dlfcn.h>

#include "cairnn/core/error.h"
#include "plugin_loader.h"

namespace cairnn {

bool built_with_cuda() { return CAIRNN_HAS_CUDA; }

const CudaPlugin& cuda_plugin() {
  if (!built_with_cuda()) {
    throw DeviceError(
        "this cairnn was built without CUDA. Install the CUDA toolkit, cuDNN and NCCL, and build "
        "again");
  }
  // Asking for the driver first spares a machine without one the time and memory of loading cuBLAS,
  // cuDNN and NCCL.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    throw DeviceError("no NVIDIA driver is installed (libcuda.so.1 cannot be loaded)");
  }
  static const auto& plugin = load_plugin<CudaPlugin>("cuda");
  return plugin;
}

}  // namespace cairnn
