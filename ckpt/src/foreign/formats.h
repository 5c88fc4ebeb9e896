#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "foreign/file_names.h"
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

/// A TensorFlow index, or a file of its V1 format, is a LevelDB table and ends in its footer.
inline constexpr std::uint64_t kTableFooterBytes = 48;
bool has_table_magic(const Bytes& file);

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

/// Opens, by its content, the one foreign file or TensorFlow prefix that `path` names. Returns null
/// if it is absent. It is never asked about one of our own checkpoints.
std::unique_ptr<Source> open_foreign(FileSystem& files, const Path& path);

/// Opens a "*.index.json" and the safetensors or torch.save files that it lists.
std::unique_ptr<Source> open_shards(FileSystem& files, const Path& index);
/// Opens a set of shards that has no index. `set` ends in its ShardName::of_set. Returns null if
/// there is none of them; that some are missing is damage.
std::unique_ptr<Source> open_shard_set(FileSystem& files, const Path& set);
/// The sorted names in `folder`, with each set of shards as one name: its index's, or else its
/// ShardName::of_set.
std::vector<std::string> names_with_shards_joined(FileSystem& files, const Path& folder);

std::unique_ptr<Source> open_tensorflow_bundle(FileSystem& files, const Path& prefix);
/// The saved object's leaves are named below `root`.
std::unique_ptr<Source> open_torch_zip(const Bytes& file, const Path& path,
                                       const std::string& root = "");
std::unique_ptr<Source> open_torch_legacy(const Bytes& file, const Path& path);
/// `metadata` is the ".metadata" file in the checkpoint's folder.
std::unique_ptr<Source> open_distributed_checkpoint(FileSystem& files, const Path& metadata);
/// `format` is `npy` or `npz`.
std::unique_ptr<Source> open_numpy(const Bytes& file, const Path& path, FileFormat format);

}  // namespace cairnn::ckpt
