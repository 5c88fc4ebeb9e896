#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "cairnn/text/printable.h"

// What the two benchmarks print alike.
namespace cairnn::cli {

/// A GB is 10^9 bytes.
inline double gb_per_second(double bytes, double milliseconds) {
  return bytes / milliseconds / 1e6;
}

/// The first line of a report. `file_system` is empty if nothing was saved.
inline std::string machine_line(std::string_view device, std::string_view description, int replicas,
                                const std::string& file_system) {
  return fmt::format("cairnn {} on {}{} ({}){}", CAIRNN_VERSION,
                     replicas > 1 ? fmt::format("{} x ", replicas) : "", device, description,
                     file_system.empty() ? "" : ", saving to " + text::printable(file_system));
}

}  // namespace cairnn::cli
