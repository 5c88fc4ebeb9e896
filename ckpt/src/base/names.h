#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cairnn/ckpt/types.h"

namespace cairnn::ckpt {

inline constexpr std::string_view kManifestName = "manifest.json";
inline constexpr std::string_view kTensorSuffix = ".safetensors";
inline constexpr std::string_view kAverageSuffix = "/.average";

bool is_utf8(std::string_view text);
/// A JSON string. Bytes that are not UTF-8 are taken as Latin-1.
std::string json_quoted(std::string_view text);

/// Such as "F32 [2, 3]".
template <class Tensor>
std::string type_and_shape(const Tensor& tensor) {
  return std::string(dtype_name(tensor.dtype)) + ' ' + shape_text(tensor.shape);
}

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
