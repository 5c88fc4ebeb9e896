#include "graph/program.h"

#include <utility>

namespace cairnn {

void Program::append(std::function<void()> work, bool capturable) {
  if (stretches_.empty() || stretches_.back().capturable != capturable) {
    stretches_.push_back({.capturable = capturable});
  }
  stretches_.back().work.push_back(std::move(work));
}

void Program::run() {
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

void Program::Stretch::run_directly() const {
  for (const auto& each : work) each();
}

}  // namespace cairnn
