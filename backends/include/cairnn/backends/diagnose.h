#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cairnn/core/device.h"

namespace cairnn {

struct Diagnosis {
  struct Plugin {
    bool built = false;
    std::string problem;  ///< why it cannot be used here; empty if it can
  };
  struct Check {
    std::string name;
    /// The largest difference from the CPU's result, over that result's largest value.
    double error = 0;
    double tolerance = 0;

    bool passed() const { return error <= tolerance; }
  };
  struct CheckedDevice {
    std::string name;
    std::string description;
    std::vector<Check> checks;
    std::string problem;  ///< why the checks could not run; empty if they did

    bool passed() const { return problem.empty() && std::ranges::all_of(checks, &Check::passed); }
  };

  Plugin cuda;
  Plugin mpi;
  std::vector<CheckedDevice> devices;  ///< the CPU, then each visible GPU

  /// Having no GPU or no MPI is no failure.
  bool passed() const { return std::ranges::all_of(devices, &CheckedDevice::passed); }
};

/// Loads the plug-ins, and compares each device with one CPU thread in fp32 on small cases: the
/// embedding, dropout, two pointwise operations, one layer of each cell by the standard algorithm,
/// the linear layer, the loss and Adam's update. What fails is reported, not thrown.
Diagnosis diagnose(Precision precision = Precision::fp32);

}  // namespace cairnn
