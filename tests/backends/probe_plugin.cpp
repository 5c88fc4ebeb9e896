// A plug-in with no GPU, whose reason for that names an option.

#include <string>

#include "cairnn/core/phrase.h"
#include "plugin.h"

extern "C" const cairnn::CudaPlugin* cairnn_probe_plugin() {
  static const cairnn::CudaPlugin plugin{.count_devices = [](std::string& reason) {
    reason = cairnn::phrase("use `device` cpu");
    return 0;
  }};
  return &plugin;
}
