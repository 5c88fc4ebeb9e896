#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cairnn/core/device.h"

namespace cairnn {

/// A fixed list of device work. The first run is direct, which lets kernels size their work space,
/// and ends by capturing each stretch that allows it. Later runs replay the graphs that it got.
class Program {
 public:
  explicit Program(Device& device) : device_(device) {}

  void append(std::function<void()> work, bool capturable = true);
  void run();

 private:
  struct Stretch {
    std::vector<std::function<void()>> work;
    bool capturable;
    std::unique_ptr<Graph> graph;

    void run_directly() const;
  };

  Device& device_;
  std::vector<Stretch> stretches_;
  bool has_run_ = false;
};

}  // namespace cairnn
