#pragma once

#include <memory>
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

}  // namespace cairnn::ckpt
