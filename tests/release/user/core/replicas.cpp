#include <cairnn/core/replicas.h>

using namespace cairnn;

void use_control(Control& control) {
  const int numbers[] = {control.rank(), control.size(), control.local_rank(),
                         control.local_size()};
  const double seconds = control.deadline_seconds();
  std::string bytes;
  control.broadcast(bytes);
  const std::vector<std::string> all = control.all_gather(bytes);
  const auto make_collective = &Control::make_host_collective;  // its result is the library's own
  control.abort(1);
}
