#pragma once

#include <memory>
#include <optional>

#include "format/source.h"

namespace cairnn::ckpt {

/// Opens, by its content, the one foreign file or TensorFlow prefix that `path` names. Returns null
/// if it is neither. It is asked before the reader of a plain safetensors file, and never about
/// one of our own checkpoints.
std::unique_ptr<Source> open_foreign(FileSystem& files, const Path& path);

/// The step in a name such as "model.ckpt-3-540.pt" or "epoch=3-step=540.ckpt".
std::optional<std::int64_t> step_in_name(const Path& path);

/// Opens a "*.index.json" and the safetensors or torch.save files that it lists.
std::unique_ptr<Source> open_shards(FileSystem& files, const Path& index);

}  // namespace cairnn::ckpt
