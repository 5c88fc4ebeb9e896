#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "files/io.h"
#include "mirror/remote/remote.h"

namespace cairnn::ckpt {
namespace {

/// rclone's own rule: a colon comes before any slash.
bool names_a_remote(std::string_view typed) { return typed.find(':') < typed.find('/'); }

Path find_rclone(const std::string& typed) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const Path program = Path(folder) / "rclone";
    if (access(program.c_str(), X_OK) == 0) return absolute(program);
  }
  throw InputError(
      fmt::format("the mirror {0} needs rclone on the PATH (Debian: rclone). If it is a folder, "
                  "write it as ./{0}",
                  typed));
}

/// The program's, less the variables by which rclone would ask, skip files, or print secrets. It is
/// read once, since another thread may change it.
std::vector<std::string> rclone_environment() {
  constexpr std::string_view kUnwanted[] = {
      "BACKUP_DIR", "COMPARE_DEST", "COPY_DEST",       "DRY_RUN",      "DUMP",    "EXCLUDE",
      "FILES_FROM", "FILTER",       "IGNORE_EXISTING", "IMMUTABLE",    "INCLUDE", "INTERACTIVE",
      "LOG_",       "MAX_AGE",      "MAX_DEPTH",       "MAX_SIZE",     "MIN_AGE", "MIN_SIZE",
      "PROGRESS",   "SUFFIX",       "UPDATE",          "USE_JSON_LOG", "VERBOSE"};
  std::vector<std::string> kept;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto is_it = [&](std::string_view start) {
      return std::string_view(*variable).starts_with(fmt::format("RCLONE_{}", start));
    };
    if (std::ranges::none_of(kUnwanted, is_it)) kept.emplace_back(*variable);
  }
  return kept;
}

}  // namespace

void check_mirror_destination(std::string_view typed) {
  // Neither message may repeat what was typed. A secret may have a slash, and so look like a path.
  const std::size_t colon = typed.find(':', 1);
  const std::string_view first_part = typed.substr(0, std::min(colon, typed.find('/')));
  if (typed.find(':') != std::string_view::npos && first_part.find(',') != std::string_view::npos) {
    throw InputError(
        "a mirror's name takes no options, since they may be secrets, which would reach logs. Put "
        "them in a remote with 'rclone config', and name the mirror as REMOTE:PATH. If it is a "
        "folder, put ./ before it");
  }
  if (!names_a_remote(typed)) return;
  if (colon == std::string_view::npos || typed.substr(colon).starts_with("://")) {
    throw InputError(
        "a mirror is a folder or an rclone remote, not a URL. Make a remote with 'rclone config', "
        "and name the mirror as REMOTE:BUCKET/PATH");
  }
}

Destination::Destination(const std::string& typed, FileSystem& files, const Path& run)
    : typed_(typed), files_(files) {
  check_mirror_destination(typed);
  const bool is_system = &files == &system_files();
  if (names_a_remote(typed)) {
    if (!is_system) throw InputError("rclone cannot read a FileSystem of the program's own");
    rclone_ = {find_rclone(typed), rclone_environment()};
    return;
  }
  run_ = is_system ? absolute(run) : run;
  folder_ = trimmed(is_system ? absolute(Path(typed)) : Path(typed));
}

std::unique_ptr<Remote> Destination::open(std::stop_token stop) const {
  if (folder_.empty()) return open_rclone_remote(rclone_, typed_, std::move(stop));
  const auto resolved = [&](const Path& path) {
    std::error_code unknown;
    const Path real = &files_ == &system_files() ? weakly_canonical(path, unknown) : Path();
    return trimmed((real.empty() ? path : real).lexically_normal());
  };
  const Path run = resolved(run_);
  if (std::ranges::mismatch(run, resolved(folder_)).in1 == run.end()) {
    throw InputError(fmt::format(
        "the mirror {} is the run folder or lies in it, so it would be lost with it", typed_));
  }
  return open_folder_remote(files_, folder_, std::move(stop));
}

}  // namespace cairnn::ckpt
