// The names that we give to files, folders and tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cairnn::ckpt {

inline constexpr std::string_view kManifestName = "manifest.json";
inline constexpr std::string_view kTensorSuffix = ".safetensors";
inline constexpr std::string_view kModelFileName = "model.safetensors";
inline constexpr std::string_view kRecentFolder = "save_model";
inline constexpr std::string_view kBestFolder = "best_model";
inline constexpr const char* kLockName = ".lock";
inline constexpr std::string_view kStateName = "checkpoint";
inline constexpr std::string_view kTopName = "topk_checkpoint";
inline constexpr std::string_view kLogName = "metric.log";

/// Ends the name of a deleted checkpoint's folder, where that holds folders of the user's.
inline constexpr std::string_view kKeptSuffix = ".kept";

/// `parent` and `name` joined with '/'; the root's path is empty.
std::string child_path(std::string_view parent, std::string_view name);
std::string slot_key(std::string_view variable, std::string_view optimizer, std::string_view name);
std::string average_key(std::string_view variable);

/// Whether a checkpoint may hold a file of this name: a portable one, with no path in it.
bool is_plain_file_name(std::string_view name);
/// The k of "replica-<k>" or "replica-<k>.safetensors".
std::optional<std::int64_t> replica_of(std::string_view file);
/// The step of "model-<step>".
std::optional<std::int64_t> step_of(std::string_view name);
std::string checkpoint_name(std::int64_t step);

}  // namespace cairnn::ckpt
