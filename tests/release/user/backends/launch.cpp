#include <cairnn/backends/launch.h>

using namespace cairnn;

std::optional<int> use_launch(std::span<const char* const> argv) {
  return launch_replicas(2, argv);
}
