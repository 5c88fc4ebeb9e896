#pragma once

#include <functional>
#include <string>

namespace cairnn::sim {

/// A cuBLAS product and a resident kernel count for many launches. So cuDNN is the choice for what
/// it can do, and the resident kernels for the rest, and the tests of whole runs reach both.
inline constexpr double kProductDuration = 1000, kResidentDuration = 500;
/// Of what a fault has made the slowest.
inline constexpr double kSlowDuration = 1e5;

struct Work {
  std::string name;
  /// Returns false if it must wait for another process, and is then called again later.
  std::function<bool()> run;
  /// Its time, counted in launches. These times are made up: they only give a program that times
  /// its choices something repeatable to find, and say nothing of a GPU's speed.
  double duration = 1;
};

}  // namespace cairnn::sim
