#include "mpi/mpirun.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

namespace cairnn::testing {

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Words mpirun(const Words& options) {
  return Words{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"} + options;
}

ProcessOptions under_mpi(const std::filesystem::path& folder) {
  // Jobs that share a temporary folder race to make and remove mpirun's folder in it.
  static const TempDir temporary;
  return {
      .folder = folder,
      .environment = {"TMPDIR=" + temporary.path().string(), "OMPI_MCA_oob_tcp_if_include=lo",
                      "OMPI_MCA_btl_tcp_if_include=lo",
                      // Open MPI frees little of what it allocates, in libraries since unloaded.
                      "LSAN_OPTIONS=detect_leaks=0"}};
}

Words environment_of(pid_t process) {
  Words variables;
  std::ifstream file("/proc/" + std::to_string(process) + "/environ");
  for (std::string variable; std::getline(file, variable, '\0');) variables.push_back(variable);
  return variables;
}

pid_t find_rank(pid_t ancestor, int rank) {
  const std::string wanted = "OMPI_COMM_WORLD_RANK=" + std::to_string(rank);
  for (const pid_t process : descendants_of(ancestor)) {
    if (std::ranges::count(environment_of(process), wanted) > 0) return process;
  }
  return 0;
}

void signal_rank(const Process& launcher, int rank, int signal) {
  const pid_t process = find_rank(launcher.id(), rank);
  ASSERT_NE(process, 0) << "rank " << rank << " is not running\n" << launcher.err();
  kill(process, signal);
}

std::vector<std::string> shared_memory_of(pid_t process) {
  std::vector<std::string> files;
  std::ifstream maps("/proc/" + std::to_string(process) + "/maps");
  for (std::string line; std::getline(maps, line);) {
    std::string skipped;
    std::string access;
    std::string id;
    std::string file;
    std::istringstream(line) >> skipped >> access >> skipped >> skipped >> id >> file;
    if (access == "rw-s") files.push_back(file.starts_with("/SYSV") ? "/SYSV" + id : file);
  }
  return files;
}

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace cairnn::testing
