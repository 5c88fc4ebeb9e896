#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "foreign/arrays/zip_archive.h"
#include "foreign/foreign.h"
#include "foreign/formats.h"
#include "foreign/tensorflow/leveldb_table.h"
#include "format/safetensors.h"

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

}  // namespace

FileFormat detect_format(const Bytes& file, const Path& name) {
  if (name.string().ends_with(".index.json")) return FileFormat::shard_index;
  if (name.extension() == ".index") return FileFormat::tensorflow_index;
  const std::string start = file.text(0, std::min<std::uint64_t>(file.size(), kPageBytes));
  if (start.starts_with("PK\3\4")) {
    return first_name_in_zip(file).ends_with(".npy") ? FileFormat::npz : FileFormat::torch_zip;
  }
  if (start.starts_with("\x93NUMPY")) return FileFormat::npy;
  // The legacy form starts with its magic number, pickled as digits before protocol 2.
  if (start.starts_with("L119547037146038801333356") ||
      (start.starts_with('\x80') && start.find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") < 16)) {
    return FileFormat::torch_legacy;
  }
  if (looks_like_safetensors(start)) return FileFormat::safetensors;
  return has_table_magic(file) ? FileFormat::tensorflow_v1 : FileFormat::unknown;
}

std::unique_ptr<Source> open_foreign(FileSystem& files, const Path& path) {
  const FileSystem::Kind kind = kind_of(files, path);
  if (const auto prefix = bundle_prefix(files, path)) return open_tensorflow_bundle(files, *prefix);
  if (path.filename() == ".metadata") return open_distributed_checkpoint(files, path);
  if (kind == FileSystem::Kind::absent) return nullptr;
  if (path.extension() == ".distcp") {
    throw InputError(fmt::format(
        "{} is only one part of a PyTorch distributed checkpoint; give the folder that has all the "
        "parts and the hidden file .metadata",
        path.string()));
  }
  if (path.extension().string().starts_with(".data-")) {
    throw_damaged(path, "the .index file that describes it is missing");
  }
  const Bytes file(std::make_shared<InputFile>(files, path));
  refuse_unreadable(file, path);
  const FileFormat format = detect_format(file, path);
  if (format == FileFormat::torch_zip) return open_torch_zip(file, path);
  if (format == FileFormat::torch_legacy) return open_torch_legacy(file, path);
  if (format == FileFormat::npy) return open_npy(file, path);
  if (format == FileFormat::npz) return open_npz(file, path);
  if (format == FileFormat::shard_index) return open_shards(files, path);
  return nullptr;
}

}  // namespace cairnn::ckpt
