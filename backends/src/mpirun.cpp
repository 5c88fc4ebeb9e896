// Open MPI 4 and 5 refuse each other's options but pass over each other's variables. So the command
// line has only what both know, the rest is in the environment, and no version is ever asked for.

#include "mpirun.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "cairnn/core/phrase.h"

namespace cairnn {
namespace {

constexpr std::pair<const char*, const char*> kMpirunSettings[] = {
    // Replicas on one host talk through shared memory, and need no network.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
    // The kernel frees System V memory with its last user, however that dies, whereas a file in
    // /dev/shm or /tmp stays. The other three do without such files.
    {"OMPI_MCA_shmem_sysv_priority", "100"},
    {"PMIX_MCA_gds", "hash"},
    {"OMPI_MCA_rtc_hwloc_vmhole", "none"},
    {"PMIX_MCA_pmix_hwloc_hole_kind", "none"},
    // The replicas say why they stop. Version 5 has no such setting: see relay_messages.
    {"OMPI_MCA_orte_execute_quiet", "1"},
};

/// Whether `program` was installed together with the MPI library that this process has loaded.
bool belongs_to_library(const std::filesystem::path& program) {
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &library) == 0) return false;
  std::error_code error;
  const auto prefix = std::filesystem::canonical(program, error).parent_path().parent_path();
  return std::filesystem::canonical(library.dli_fname, error)
      .string()
      .starts_with((prefix / "lib").string());
}

/// Version 5's mpirun cannot join replicas that use version 4's library, and a conda environment
/// may put one first on the PATH. So the library's own is preferred.
std::string find_mpirun() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin");
  std::string first;
  for (std::string folder; std::getline(folders, folder, ':');) {
    const auto program = std::filesystem::path(folder) / "mpirun";
    if (access(program.c_str(), X_OK) != 0) continue;
    if (belongs_to_library(program)) return program;
    if (first.empty()) first = program;
  }
  if (!first.empty()) return first;
  throw InputError(
      phrase("`replicas` needs mpirun on the PATH. Install Open MPI (Debian: openmpi-bin)"));
}

std::vector<std::string> mpirun_command(int count, std::span<const char* const> argv) {
  std::vector<std::string> command = {
      // Called by a full path, version 4 puts its own folders ahead of the user's in the replicas'
      // PATH and LD_LIBRARY_PATH, and refuses to run as /bin/mpirun.
      "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", std::to_string(count), "--host",
      fmt::format("localhost:{}", count),
      // Unbound replicas share out all the cores; bound ones would get one core each.
      "--bind-to", "none", std::filesystem::read_symlink("/proc/self/exe")};
  // mpirun takes a lone ":" as the start of another program, and some of its own options wherever
  // they stand. Joining every value to its flag keeps users' text away from it.
  for (const std::string_view argument : argv.subspan(1)) {
    const bool special =
        argument == ":" || (argument.starts_with("-") && !argument.starts_with("--"));
    std::string& last = command.back();
    if (special && last.starts_with("--") && last.find('=') == std::string::npos) {
      last += fmt::format("={}", argument);
    } else {
      command.emplace_back(argument);
    }
  }
  return command;
}

/// Copies a pipe to stderr until it closes, less the banner in which version 5 calls every exit
/// code but 0 a failure, a clean stop's too. That may come in pieces, so what may begin it waits.
void relay_messages(int pipe) {
  const std::string rule = std::string(74, '-') + '\n';
  const std::string opening = rule + "prterun detected that one or more processes exited";
  std::array<char, 4096> buffer{};
  std::string waiting;
  for (ssize_t size = 0; (size = read(pipe, buffer.data(), buffer.size())) != 0;) {
    if (size < 0) continue;  // a signal's handler has run
    std::string passed;
    for (const char byte : std::span(buffer.data(), size)) {
      waiting += byte;
      if (waiting.starts_with(opening)) {
        if (waiting.ends_with(rule)) waiting.clear();
        continue;
      }
      for (; !opening.starts_with(waiting); waiting.erase(0, 1)) passed += waiting.front();
    }
    std::fwrite(passed.data(), 1, passed.size(), stderr);
  }
  std::fwrite(waiting.data(), 1, waiting.size(), stderr);
  close(pipe);
}

}  // namespace

Mpirun start_mpirun(int count, std::span<const char* const> argv, ChildOptions child) {
  const std::string program = find_mpirun();
  for (const auto& [name, value] : kMpirunSettings) child.variables.emplace_back(name, value);
  int messages[2] = {};
  if (pipe2(messages, O_CLOEXEC) != 0)
    throw Error(fmt::format("cannot start mpirun: {}", std::strerror(errno)));
  std::jthread relay(relay_messages, messages[0]);
  const Descriptor writing_end(messages[1]);
  child.errors = writing_end.get();
  return {start_child(program, mpirun_command(count, argv), child), std::move(relay)};
}

}  // namespace cairnn
