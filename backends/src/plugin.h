#pragma once

// What libcairnn_cuda.so and libcairnn_mpi.so export: one table of functions each. Both sides come
// from one build, so C++ types and exceptions cross the boundary. A plug-in is never unloaded.

#include <memory>
#include <string>

#include "cairnn/core/device.h"
#include "cairnn/core/error.h"
#include "cairnn/core/replicas.h"

namespace cairnn {

struct PluginHeader {
  const char* version = CAIRNN_PLUGIN_VERSION;  ///< first, so that any release can read it
  /// A plug-in has its own copy of core, and so of the spelling.
  void (*set_spelling)(OptionSpelling spelling) = set_option_spelling;
};

struct CudaPlugin {
  PluginHeader header;
  /// The number of visible GPUs. When it is 0, `reason` says why.
  int (*count_devices)(std::string& reason) = nullptr;
  /// Opens the GPU with an index below that number, or throws DeviceError.
  std::unique_ptr<Device> (*open)(int index, const DeviceOptions& options) = nullptr;
};

struct MpiPlugin {
  PluginHeader header;
  /// Starts MPI, which a process can do once. Destroying the result ends it.
  std::unique_ptr<Control> (*join)(double deadline_seconds) = nullptr;
  /// Whether this MPI can join the tasks of a Slurm step through the older PMI. It starts nothing.
  bool (*speaks_slurm_pmi)() = nullptr;
};

}  // namespace cairnn

extern "C" {
[[gnu::visibility("default")]] const cairnn::CudaPlugin* cairnn_cuda_plugin();
[[gnu::visibility("default")]] const cairnn::MpiPlugin* cairnn_mpi_plugin();
}
