#pragma once

#include <memory>

#include "format/source.h"

namespace cairnn::ckpt {

/// Whether the files of a folder that is not ours make up one checkpoint, whole or damaged, and
/// are not alternatives to each other.
bool is_one_foreign_checkpoint(FileSystem& files, const Path& folder);

/// Opens the one foreign checkpoint that `path` names: a file, a TensorFlow prefix, a set of shards
/// or a folder that is one. Returns null for an absent path and for any other folder, and throws
/// InputError for any other file.
std::unique_ptr<Source> open_foreign_checkpoint(FileSystem& files, const Path& path);

/// Throws InputError, with the way out, if a folder is or holds an unpacked torch.save archive.
void refuse_if_unzipped(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
