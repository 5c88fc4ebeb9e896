#pragma once

#include <functional>
#include <string>

namespace cairnn::sim {

struct Work {
  std::string name;
  /// Returns false if it must wait for another process, and is then called again later.
  std::function<bool()> run;
  /// Its time, counted in launches. These times are made up: they only give a program that times
  /// its choices something repeatable to find, and say nothing of a GPU's speed.
  double duration = 1;
};

}  // namespace cairnn::sim
