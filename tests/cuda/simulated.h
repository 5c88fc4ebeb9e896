#pragma once

#include <memory>

#include "plugin.h"
#include "sim/settings.h"

namespace cairnn::testing {

/// The simulated GPU with these settings, and without the check at start-up.
inline std::unique_ptr<Device> open_simulated(const sim::Settings& settings = {},
                                              const DeviceOptions& options = {}) {
  sim::settings() = settings;
  return cairnn_cuda_plugin()->open(0, options);
}

}  // namespace cairnn::testing
