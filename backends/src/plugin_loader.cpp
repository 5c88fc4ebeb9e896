#include "plugin_loader.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <climits>
#include <cstdlib>
#include <filesystem>

#include "cairnn/core/error.h"

// Null unless the program links a CUDA plug-in's code, as those of the GPU simulator do.
#pragma weak cairnn_cuda_plugin

namespace cairnn {
namespace {

namespace fs = std::filesystem;

/// The shared object that this code is linked into. Empty if it is in the program itself.
fs::path own_library() {
  Dl_info info{};
  void* library = nullptr;
  dladdr1(reinterpret_cast<void*>(own_library), &info, &library, RTLD_DL_LINKMAP);
  if (library == nullptr || *static_cast<link_map*>(library)->l_name == '\0') return {};
  // The name may be relative to a working directory that has since changed, but the origin is not.
  char origin[PATH_MAX] = {};
  dlinfo(library, RTLD_DI_ORIGIN, origin);
  return origin / fs::path(info.dli_fname).filename();
}

/// A bare name, the last resort, leaves the search to the dynamic loader.
fs::path locate_plugin(const std::string& file) {
  const char* folder = std::getenv("CAIRNN_PLUGIN_DIR");
  if (folder != nullptr && *folder != '\0') return fs::absolute(folder) / file;

  std::error_code error;
  const fs::path library = fs::canonical(own_library(), error).parent_path();
  const fs::path program = fs::read_symlink("/proc/self/exe", error).parent_path();
  for (const fs::path& place :
       {library, library / "cairnn", library / "lib", library.parent_path() / "lib/cairnn",
        library.parent_path() / "lib", program.parent_path() / "lib/cairnn",
        program.parent_path() / "lib"}) {
    if (place.is_absolute() && fs::exists(place / file, error)) return place / file;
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
    if (path.is_absolute() && fs::exists(path, error)) {
      throw Error(fmt::format(
          "{} cannot be loaded: {}. Install what it needs, or add its folder to LD_LIBRARY_PATH",
          path.string(), cause));
    }
    throw Error(
        fmt::format("{} is missing or cannot be loaded ({}). It belongs in ../lib/cairnn from the "
                    "program, or beside the library that holds cairnn; set "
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

bool built_with_cuda() { return CAIRNN_HAS_CUDA || cairnn_cuda_plugin != nullptr; }
bool built_with_mpi() { return CAIRNN_HAS_MPI; }

const CudaPlugin& cuda_plugin() {
  if (!built_with_cuda()) {
    throw DeviceError(
        "this cairnn was built without CUDA. Install the CUDA toolkit, cuDNN and NCCL, and build "
        "again");
  }
  // Asking for the driver first spares a machine without one the time and memory of loading cuBLAS,
  // cuDNN and NCCL.
  if (cairnn_cuda_plugin == nullptr && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    throw DeviceError("no NVIDIA driver is installed (libcuda.so.1 cannot be loaded)");
  }
  static const auto& plugin = load_plugin<CudaPlugin>("cuda", cairnn_cuda_plugin);
  return plugin;
}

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
