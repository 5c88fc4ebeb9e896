#pragma once

#include <string>

#include "cairnn/backends/probes.h"
#include "cairnn/core/phrase.h"
#include "plugin.h"

namespace cairnn {

/// Loads the plug-in on first use, or throws an Error that says what is missing. Thread-safe.
const CudaPlugin& cuda_plugin();
const MpiPlugin& mpi_plugin();

/// Whether the plug-in was part of this build. Neither loads anything.
bool built_with_cuda();
bool built_with_mpi();

/// Loads libcairnn_<name>.so and returns its entry point.
void* load_plugin_entry(const std::string& name);
void check_plugin_version(const std::string& name, const std::string& version);

/// With an `entry`, the plug-in's code is in the process already.
template <class Plugin>
const Plugin& load_plugin(const std::string& name, const Plugin* (*entry)() = nullptr) {
  if (entry == nullptr) entry = reinterpret_cast<decltype(entry)>(load_plugin_entry(name));
  const Plugin* plugin = entry();
  check_plugin_version(name, plugin->header.version);
  plugin->header.set_spelling(option_spelling());
  return *plugin;
}

}  // namespace cairnn
