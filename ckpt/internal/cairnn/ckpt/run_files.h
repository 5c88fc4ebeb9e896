// For a library that keeps files of its own in a run folder, beside the checkpoints.
// The questions take no lock and change nothing, and a folder that is absent is no error.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn::ckpt {

/// Whole or not, and also one that is in the middle of being replaced.
bool has_own_checkpoints(const Path& run);
bool has_tensorflow_checkpoints(const Path& run);
/// Whether it is one of our checkpoints, or a folder of them such as save_model/.
bool is_checkpoint_folder(const Path& folder);
/// Whether `checkpoint` is one of the run's, or a file in one, under any spelling of its path.
bool is_checkpoint_of(const Path& run, const Path& checkpoint);

/// Of the undamaged checkpoints named "model-<step>".
struct RunSummary {
  std::optional<CheckpointInfo> latest;  ///< in save_model/
  std::optional<CheckpointInfo> best;    ///< in best_model/; it has a metric
};

/// Reads one manifest in save_model/, unless the newest is damaged.
RunSummary summarize_run(const Path& run);

/// Throws InputError for a mirror's name that may hold a secret, which the message leaves out.
void check_mirror_destination(std::string_view typed);

/// Atomic and durable.
void replace_file(FileSystem& files, const Path& path, std::string_view contents);
/// Removes a file, if it is there.
void remove_file(FileSystem& files, const Path& file);
/// Nothing if it is absent. A file over the limit for headers is DamagedError.
std::optional<std::string> read_small_file(FileSystem& files, const Path& path);

/// A whole safetensors file, with the tensors in the order given.
std::string safetensors_bytes(const std::vector<std::pair<std::string, TensorRef>>& host_tensors,
                              const std::map<std::string, std::string>& metadata);

}  // namespace cairnn::ckpt
