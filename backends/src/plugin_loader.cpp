#include "plugin_loader.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "cairnn/core/error.h"

namespace cairnn {
namespace {

/// A bare name, the last resort, leaves the search to the dynamic loader.
std::filesystem::path locate_plugin(const std::string& file) {
  const char* folder = std::getenv("CAIRNN_PLUGIN_DIR");
  if (folder != nullptr && *folder != '\0') return std::filesystem::absolute(folder) / file;

  std::error_code error;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return file;
  for (const char* relative : {"lib/cairnn", "lib"}) {
    auto path = program.parent_path().parent_path() / relative / file;
    if (std::filesystem::exists(path, error)) return path;
  }
  return file;
}

}  // namespace

void* load_plugin_entry(const std::string& name) {
  const std::string file = fmt::format("libcairnn_{}.so", name);
  const auto path = locate_plugin(file);
  // RTLD_GLOBAL lets the components that MPI loads in its turn see the MPI library.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    const std::string cause = dlerror();
    std::error_code error;
    if (path.is_absolute() && std::filesystem::exists(path, error)) {
      throw Error(fmt::format(
          "{} cannot be loaded: {}. Install what it needs, or add its folder to LD_LIBRARY_PATH",
          path.string(), cause));
    }
    throw Error(fmt::format(
        "{} is missing or cannot be loaded ({}). It belongs in ../lib/cairnn from the program; set "
        "CAIRNN_PLUGIN_DIR if it is elsewhere",
        file, cause));
  }
  void* entry = dlsym(library, fmt::format("cairnn_{}_plugin", name).c_str());
  if (entry == nullptr) {
    throw Error(fmt::format("{} is not a cairnn plug-in. Install cairnn again", path.string()));
  }
  return entry;
}

void check_plugin_version(const std::string& name, const std::string& version) {
  if (version == CAIRNN_PLUGIN_VERSION) return;
  throw Error(fmt::format(
      "libcairnn_{}.so is from cairnn {}, and this program from {}. Install both from one build",
      name, version, CAIRNN_PLUGIN_VERSION));
}

bool built_with_mpi() { return CAIRNN_HAS_MPI; }

const MpiPlugin& mpi_plugin() {
  if (!built_with_mpi()) {
    throw Error(
        "replicas need MPI, and this cairnn was built without it. Install Open MPI (Debian: "
        "libopenmpi-dev) and build again");
  }
  static const MpiPlugin& plugin = *[] {
    // UCX, which MPI may load, would take SIGHUP for its debugging, even where it is ignored.
    setenv("UCX_DEBUG_SIGNO", "0", /*replace=*/0);
    return &load_plugin<MpiPlugin>("mpi");
  }();
  return plugin;
}

int count_gpus(std::string& reason) {
  try {
    return cuda_plugin().count_devices(reason);
  } catch (const Error& error) {
    reason = error.what();
    return 0;
  }
}

}  // namespace cairnn
