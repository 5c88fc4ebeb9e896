#pragma once

#include <string>
#include <thread>

namespace cairnn::mpi {

/// Ends the process with a message if it is not destroyed in time. It is for MPI's start and end,
/// which wait for every rank and have no form that can be polled or given up.
class Watchdog {
 public:
  Watchdog(double seconds, std::string message);

 private:
  std::jthread thread_;
};

}  // namespace cairnn::mpi
