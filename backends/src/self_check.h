#pragma once

#include "cairnn/core/device.h"

namespace cairnn {

/// Runs the checks of diagnose() on `device`, which was opened with `precision`. Throws
/// DeviceError, naming the first that fails.
void require_agreement_with_cpu(Device& device, Precision precision);

}  // namespace cairnn
