#include <fmt/core.h>

#include "foreign/foreign.h"
#include "foreign/formats.h"
#include "foreign/leveldb_table.h"
#include "safetensors.h"

namespace cairnn::ckpt {
namespace {

bool is_regular_file(FileSystem& files, const Path& path) {
  return kind_of(files, path) == FileSystem::Kind::file;
}

/// People name a bundle by its prefix, or by whichever of its files the shell completed.
std::optional<Path> bundle_prefix(FileSystem& files, const Path& path) {
  if (is_regular_file(files, path.string() + ".index")) return path;
  const std::string suffix = path.extension().string();
  const Path prefix = Path(path).replace_extension();
  const bool of_bundle = suffix == ".index" || suffix == ".meta" || suffix.starts_with(".data-");
  if (of_bundle && is_regular_file(files, prefix.string() + ".index")) return prefix;
  return {};
}

std::string_view why_unreadable(FileFormat format) {
  switch (format) {
    case FileFormat::tensorflow_v1:
      return "is in TensorFlow's single-file V1 format, which cairnn does not read; convert it to "
             "V2 with TensorFlow: read it with tf.train.load_checkpoint and write the tensors with "
             "tf.raw_ops.SaveV2 (docs/migration-tensorflow.md has the script)";
    case FileFormat::lfs_pointer:
      return "is a Git LFS pointer, not the file itself; run 'git lfs pull' in its repository";
    case FileFormat::hdf5:
      return "is an HDF5 file, which cairnn does not read; if it is Keras's, save the model with "
             "tf.train.Checkpoint";
    case FileFormat::tar:
      return "is a tar archive; unpack it, or, if PyTorch 0.1 wrote it, load it with torch.load "
             "and save it again";
    case FileFormat::gzip:
      return "is compressed with gzip; unpack it first";
    case FileFormat::plain_pickle:
      return "is a pickle that torch.save did not write; save its tensors with torch.save or as "
             "safetensors";
    default:
      return {};
  }
}

}  // namespace

FileFormat detect_format(const Bytes& file, const Path& name) {
  const std::string start = file.text(0, std::min<std::uint64_t>(file.size(), 262));
  if (start.starts_with("version https://git-lfs")) return FileFormat::lfs_pointer;
  if (name.string().ends_with(".index.json")) return FileFormat::shard_index;
  if (name.extension() == ".index") return FileFormat::tensorflow_index;
  if (start.starts_with("PK\3\4")) return FileFormat::torch_zip;
  const bool pickled = start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (pickled && start.find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") < 16) {
    return FileFormat::torch_legacy;
  }
  if (looks_like_safetensors(start)) return FileFormat::safetensors;
  if (has_table_magic(file)) return FileFormat::tensorflow_v1;
  if (start.starts_with("\x89HDF")) return FileFormat::hdf5;
  if (start.starts_with("\x1f\x8b\x08")) return FileFormat::gzip;
  if (start.size() == 262 && start.ends_with("ustar")) return FileFormat::tar;
  return pickled ? FileFormat::plain_pickle : FileFormat::unknown;
}

void refuse_unreadable(FileFormat format, const Path& file) {
  const std::string_view reason = why_unreadable(format);
  if (!reason.empty()) throw InputError(fmt::format("{} {}", file.string(), reason));
}

std::unique_ptr<Source> open_foreign(FileSystem& files, const Path& path) {
  const FileSystem::Kind kind = kind_of(files, path);
  if (kind == FileSystem::Kind::folder || path.filename() == "saved_model.pb") {
    const Path folder = kind == FileSystem::Kind::folder ? path : parent_of(path);
    const std::optional<Path> inside = checkpoint_filling(files, folder);
    return inside ? open_foreign(files, *inside) : nullptr;
  }
  if (const auto prefix = bundle_prefix(files, path)) return open_tensorflow_bundle(files, *prefix);
  if (kind == FileSystem::Kind::absent) return nullptr;
  const Bytes file(std::make_shared<InputFile>(files, path));
  const FileFormat format = detect_format(file, path);
  refuse_unreadable(format, path);
  if (format == FileFormat::torch_zip) return open_torch_zip(file, path);
  if (format == FileFormat::torch_legacy) return open_torch_legacy(file, path);
  if (format == FileFormat::shard_index) return open_shards(files, path);
  if (path.extension().string().starts_with(".data-")) {
    throw_damaged(path, "the .index file that describes it is missing");
  }
  return nullptr;
}

}  // namespace cairnn::ckpt
