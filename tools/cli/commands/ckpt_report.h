// What the ckpt commands share: how they open a checkpoint, and tell what they left out.

#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"
#include "cli/output.h"

namespace cairnn::cli {

inline constexpr char kCheckpointPathHelp[] =
    "A checkpoint may be given as a run folder or a folder of checkpoints (meaning the latest), "
    "one checkpoint, a safetensors, PyTorch or NumPy file, or a TensorFlow prefix.";

inline ckpt::Reader open_checkpoint(const ckpt::Path& path) {
  return ckpt::Reader::open(path, {.warn = warn});
}

template <typename T>
nlohmann::ordered_json or_null(const std::optional<T>& value) {
  return value ? nlohmann::ordered_json(*value) : nlohmann::ordered_json();
}

inline std::string bytes_for_people(std::uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
    if (amount < 1024) return fmt::format("{:.{}f} {}", amount, bytes < 1024 ? 0 : 1, unit);
    amount /= 1024;
  }
  return fmt::format("{:.1f} TiB", amount);
}

/// A list of {name, reason, may_hold_tensors}.
nlohmann::ordered_json left_out_json(const std::vector<ckpt::LeftOut>& left_out);

/// One escaped line for each reason, with the first few names that it applies to.
std::vector<std::string> left_out_lines(const std::vector<ckpt::LeftOut>& left_out);

/// Writes those lines to stderr.
void note_left_out(const std::vector<ckpt::LeftOut>& left_out);

/// Returns whether it had to.
bool warn_if_order_is_guess(const std::vector<ckpt::CheckpointInfo>& listed);

}  // namespace cairnn::cli
