#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "source.h"

namespace cairnn::ckpt {

/// Opens, by its content, the one foreign checkpoint that `path` names: a file, a TensorFlow
/// prefix, or a folder that is one checkpoint (a SavedModel, a set of shards). Returns null if it
/// is none of these. It is asked before the reader of a plain safetensors file, and never about
/// one of our own checkpoints.
std::unique_ptr<Source> open_foreign(FileSystem& files, const Path& path);

/// The complete foreign checkpoints directly in `folder`, oldest first, with the one that its
/// state file calls the latest last. Each path is one that Reader::open takes, and a sharded
/// checkpoint appears once. Plain safetensors files count; our own checkpoints do not.
std::vector<CheckpointInfo> list_foreign(FileSystem& files, const Path& folder);

/// The step in a name such as "model.ckpt-3-540.pt" or "epoch=3-step=540.ckpt".
std::optional<std::int64_t> step_in_name(const Path& path);

/// The bundle of a SavedModel, or the index of a set of shards, if `folder` is one of those.
std::optional<Path> checkpoint_filling(FileSystem& files, const Path& folder);

/// Opens a "*.index.json" and the safetensors or torch.save files that it lists.
std::unique_ptr<Source> open_shards(FileSystem& files, const Path& index);
/// The names of those files.
std::set<std::string> shard_names(FileSystem& files, const Path& index);

}  // namespace cairnn::ckpt
