#pragma once

#include <string>

#include "cairnn/backends/probes.h"
#include "plugin.h"

namespace cairnn {

/// Whether the plug-in was part of this build. Neither loads anything.
bool built_with_cuda();
bool built_with_mpi();

/// Loads the plug-in on first use, or throws an Error that says what is missing. Thread-safe.
const CudaPlugin& cuda_plugin();
const MpiPlugin& mpi_plugin();

/// Loads libcairnn_<name>.so and returns its entry point. It looks in $CAIRNN_PLUGIN_DIR if that is
/// set, and otherwise in ../lib/cairnn and ../lib from the program, then on the loader's path.
void* load_plugin_entry(const std::string& name);
void check_plugin_version(const std::string& name, const std::string& version);

template <class Plugin>
const Plugin& load_plugin(const std::string& name) {
  const Plugin* plugin = reinterpret_cast<const Plugin* (*)()>(load_plugin_entry(name))();
  check_plugin_version(name, plugin->version);
  return *plugin;
}

}  // namespace cairnn
