#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "support/process.h"

namespace cairnn::testing {

/// `options`, with an rclone whose first call makes the file "asked" and then takes its time.
inline ProcessOptions with_slow_rclone(ProcessOptions options, int seconds) {
  const std::filesystem::path bin = options.folder / "bin";
  write_file(bin / "rclone", "#!/bin/sh\n[ -e asked ] || { : >asked; sleep " +
                                 std::to_string(seconds) +
                                 "; }\nPATH=${PATH#*:} exec rclone \"$@\"\n");
  permissions(bin / "rclone", std::filesystem::perms::owner_all);
  options.environment.push_back("PATH=" + bin.string() + ":" + std::getenv("PATH"));
  options.environment.emplace_back("RCLONE_CONFIG=/dev/null");
  return options;
}

}  // namespace cairnn::testing
