#pragma once

#include <string>
#include <vector>

#include "cairnn/core/device.h"

namespace cairnn {

struct CheckedPart {
  std::string name;
  /// The largest difference from the CPU's result, over that result's largest value.
  double error = 0;
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

/// Runs a small case of each kernel and cell on `device`, which was opened with `precision`, and
/// on one CPU thread in fp32.
std::vector<CheckedPart> compare_with_cpu(Device& device, Precision precision);

/// Throws DeviceError, naming the first part that fails.
void require_agreement_with_cpu(Device& device, Precision precision);

}  // namespace cairnn
