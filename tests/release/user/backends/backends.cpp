#include <cairnn/backends/backends.h>

using namespace cairnn;

void use_backends() {
  std::unique_ptr<Control> control = join_replicas();
  control = join_replicas(1.5);
  std::unique_ptr<Device> device = open_device();
  device = open_device("cpu", {.threads = 1}, control.get());
  Runtime runtime = start_runtime();
  runtime = start_runtime("cpu", {.threads = 1});
}
