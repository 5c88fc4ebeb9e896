#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "files/bytes.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// The formats of checkpoints.
enum class FileFormat {
  unknown,
  safetensors,
  shard_index,
  torch_zip,
  torch_legacy,
  tensorflow_index,
  tensorflow_v1,
  npy,
  npz
};

/// Judges by the first and last bytes. Only an index goes by its name as well, which its format
/// fixes.
FileFormat detect_format(const Bytes& file, const Path& name);

/// Throws, with the cause and the way out, if it can tell what the file is and no reader takes
/// that: DamagedError for an empty one or a cut pickle, and InputError for the rest.
void refuse_unreadable(const Bytes& file, const Path& path);
/// The same for a file of any format, which is only checked for being what a failed download
/// leaves.
void refuse_placeholder(const Bytes& file, const Path& path);

/// The saved "step" or "global_step", or else the step in the name.
std::optional<std::int64_t> saved_step(const std::map<std::string, Scalar>& scalars,
                                       const Path& path);

std::unique_ptr<Source> open_tensorflow_bundle(FileSystem& files, const Path& prefix);
/// The saved object's leaves are named below `root`.
std::unique_ptr<Source> open_torch_zip(const Bytes& file, const Path& path,
                                       const std::string& root = "");
std::unique_ptr<Source> open_torch_legacy(const Bytes& file, const Path& path);
/// `metadata` is the ".metadata" file in the checkpoint's folder.
std::unique_ptr<Source> open_distributed_checkpoint(FileSystem& files, const Path& metadata);
std::unique_ptr<Source> open_npy(const Bytes& file, const Path& path);
std::unique_ptr<Source> open_npz(const Bytes& file, const Path& path);

}  // namespace cairnn::ckpt
