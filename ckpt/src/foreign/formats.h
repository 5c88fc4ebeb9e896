#pragma once

#include <memory>
#include <optional>
#include <set>

#include "foreign/bytes.h"
#include "source.h"

namespace cairnn::ckpt {

enum class FileFormat {
  unknown,
  safetensors,
  shard_index,
  torch_zip,
  torch_legacy,
  tensorflow_index,
  tensorflow_v1,
  lfs_pointer,
  hdf5,
  tar,
  gzip,
  plain_pickle
};

/// Judges by the first and last bytes. Only an index goes by its name as well, which its format
/// fixes.
FileFormat detect_format(const Bytes& file, const Path& name);

/// Throws InputError, with the way out, for a format that is known but not read.
void refuse_unreadable(FileFormat format, const Path& file);

/// The step in a name such as "model.ckpt-3-540.pt" or "epoch=3-step=540.ckpt".
std::optional<std::int64_t> step_in_name(const Path& path);

/// The bundle of a SavedModel, or the index of a set of shards, if `folder` is one of those.
std::optional<Path> checkpoint_filling(FileSystem& files, const Path& folder);

std::unique_ptr<Source> open_tensorflow_bundle(FileSystem& files, const Path& prefix);
std::unique_ptr<Source> open_torch_zip(const Bytes& file, const Path& path);
std::unique_ptr<Source> open_torch_legacy(const Bytes& file, const Path& path);

/// Opens a "*.index.json" and the safetensors or torch.save files that it lists.
std::unique_ptr<Source> open_shards(FileSystem& files, const Path& index);
/// The names of those files.
std::set<std::string> shard_names(FileSystem& files, const Path& index);

}  // namespace cairnn::ckpt
