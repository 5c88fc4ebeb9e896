#pragma once

#include <memory>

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

std::unique_ptr<Source> open_tensorflow_bundle(FileSystem& files, const Path& prefix);
std::unique_ptr<Source> open_torch_zip(const Bytes& file, const Path& path);
std::unique_ptr<Source> open_torch_legacy(const Bytes& file, const Path& path);

}  // namespace cairnn::ckpt
