#include "cairnn/core/launcher_notes.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace cairnn {
namespace {

/// Read as the program loads, since a signal handler may not call getenv.
const char* const notes_path = std::getenv(kLauncherNotes);

void append_note(char note) {
  if (notes_path == nullptr) return;
  const int interrupted = errno;
  if (const int file = open(notes_path, O_WRONLY | O_APPEND | O_CLOEXEC); file >= 0) {
    [[maybe_unused]] const ssize_t written = write(file, &note, 1);
    close(file);
  }
  errno = interrupted;
}

}  // namespace

void tell_launcher(Ending ending) { append_note(static_cast<char>(ending)); }

void tell_launcher_of_stop(int signal, int sender) {
  // The parent is the launcher, which knows, or mpirun, which ends the survivors of a failure so.
  if (sender != getppid()) append_note(static_cast<char>(signal));
}

}  // namespace cairnn
