#pragma once

// An exit code cannot tell the launcher whether to start its replicas again: a silence and a
// divergence both exit 1, and mpirun passes on only the first code. So a replica says why it ends,
// as one byte that it appends to a nameless file of the launcher's.

namespace cairnn {

/// Holds that file's path, in the replicas of a launcher that may restart them.
inline constexpr const char* kLauncherNotes = "CAIRNN_LAUNCHER_NOTES";

/// Any other byte is the number of a signal by which a user stopped the job.
enum class Ending : char {
  lost_touch = 'l',  ///< another replica is dead or silent
  own_error = 'e',   ///< it would come again
};

/// Without such a launcher, these do nothing. Any thread or signal handler may call them.
void tell_launcher(Ending ending);
void tell_launcher_of_stop(int signal, int sender);

}  // namespace cairnn
