#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "cairnn/core/device.h"
#include "cairnn/core/error.h"

namespace cairnn {

/// A fixed list of device work. The first run is direct, which lets kernels size their work space,
/// and ends by capturing each stretch that allows it. Later runs replay the graphs that it got.
class Program {
 public:
  explicit Program(Device& device) : device_(device) {}

  void append(std::function<void()> work, bool capturable = true) {
    // Such as a deferred value that is asked for too late, which would otherwise read as zeros.
    if (has_run_) throw Error("work was added to a tape that has run already");
    if (stretches_.empty() || stretches_.back().capturable != capturable) {
      stretches_.push_back({.capturable = capturable});
    }
    stretches_.back().work.push_back(std::move(work));
  }
  void run() {
    for (const Stretch& stretch : stretches_) {
      if (stretch.graph) {
        stretch.graph->launch();
      } else {
        stretch.run_directly();
      }
    }
    if (std::exchange(has_run_, true) || !device_.can_capture()) return;
    for (Stretch& stretch : stretches_) {
      if (stretch.capturable) stretch.graph = device_.capture([&] { stretch.run_directly(); });
    }
  }

 private:
  struct Stretch {
    std::vector<std::function<void()>> work;
    bool capturable;
    std::unique_ptr<Graph> graph;

    void run_directly() const {
      for (const auto& each : work) each();
    }
  };

  Device& device_;
  std::vector<Stretch> stretches_;
  bool has_run_ = false;
};

}  // namespace cairnn
