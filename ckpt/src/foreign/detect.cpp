// Tells the format of another program's file by its contents. Of a file that no reader takes, it
// says what it is and what to do about it.

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "base/names.h"
#include "cairnn/ckpt/file_signatures.h"
#include "foreign/arrays/zip_archive.h"
#include "foreign/formats.h"
#include "foreign/pickle.h"
#include "format/safetensors.h"

namespace cairnn::ckpt {
namespace {

/// People name a bundle by its prefix, or by whichever of its files the shell completed.
std::optional<Path> bundle_prefix(FileSystem& files, const Path& path) {
  if (is_file(files, path.string() + ".index")) return path;
  const std::string suffix = path.extension().string();
  const Path prefix = Path(path).replace_extension();
  const bool of_bundle = suffix == ".index" || suffix == ".meta" || suffix.starts_with(".data-");
  if (of_bundle && is_file(files, prefix.string() + ".index")) return prefix;
  return {};
}

std::string_view checkpoint_advice(FileKind kind) {
  switch (kind) {
    case FileKind::gzip:
    case FileKind::bzip2:
    case FileKind::xz:
    case FileKind::zstd:
    case FileKind::zip:
    case FileKind::archive:
      return "; unpack it first";
    case FileKind::tar:
      return "; unpack it, or, if PyTorch 0.1 wrote it, load it with torch.load and save it again";
    case FileKind::lfs_pointer:
      return ", not the file itself; run 'git lfs pull' in its repository";
    case FileKind::hdf5:
      return ", which cairnn does not read; if it is Keras's, save the model with "
             "tf.train.Checkpoint";
    case FileKind::gguf:
      return ", which cairnn does not read; give the safetensors or PyTorch file that it was made "
             "from";
    case FileKind::lua_torch:
      return ", which cairnn does not read; load it with Python's torchfile package, and save its "
             "arrays with numpy.savez";
    case FileKind::pdf:
    case FileKind::office:
    case FileKind::rtf:
    case FileKind::parquet:
    case FileKind::image:
    case FileKind::program:
      break;
  }
  return ", not a checkpoint; check the path";
}

[[noreturn]] void refuse_by_signature(const FileSignature& signature, const Path& path) {
  throw InputError(
      fmt::format("{} is {}{}", path.string(), signature.name, checkpoint_advice(signature.kind)));
}

bool has_only_text_bytes(std::string_view start) {
  return std::ranges::none_of(start, [](unsigned char byte) {
    return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r' && byte != '\f';
  });
}

bool is_markup(std::string_view start) {
  // It may have a byte-order mark.
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  const std::string_view rest = start.substr(std::min(first, start.size()));
  constexpr std::string_view kOpenings[] = {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"};
  return std::ranges::any_of(kOpenings, [&](auto opening) { return rest.starts_with(opening); });
}

[[noreturn]] void refuse_text(const Path& path) {
  throw InputError(fmt::format(
      "{} is not a checkpoint but text, such as a saved web page; if you downloaded it, read what "
      "it says and fetch the file by its direct link, or else give a checkpoint's file or folder",
      path.string()));
}

/// A failure to parse is no proof alone: joblib puts raw arrays in the midst of its pickles.
bool is_cut_pickle(const Bytes& file) {
  if (file.text(file.size() - 1, 1) == ".") return false;
  Cursor cursor(file);
  try {
    const pickle::Pickle whole(cursor);
  } catch (const Malformed&) {
    return true;
  } catch (const Unsupported&) {
    return false;
  }
  return false;
}

[[noreturn]] void refuse_pickle(const Bytes& file, const Path& path) {
  if (is_cut_pickle(file)) throw_damaged(path, "it is a pickle without its end");
  throw InputError(fmt::format(
      "{} is a pickle that torch.save did not write{}; save its tensors with torch.save or "
      "numpy.savez, or as safetensors",
      path.string(),
      path.filename() == "data.pkl" ? ", unless you unzipped it: then give the original" : ""));
}

}  // namespace

bool has_table_magic(const Bytes& file) {
  return file.size() >= kTableFooterBytes && file.little(file.size() - 8, 8) == 0xDB4775248B80FB57;
}

FileFormat detect_format(const Bytes& file, const Path& name) {
  if (name.string().ends_with(".index.json")) return FileFormat::shard_index;
  if (name.extension() == ".index") return FileFormat::tensorflow_index;
  const std::string start = file.head(kPageBytes);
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

void refuse_placeholder(const Bytes& file, const Path& path) {
  const std::string start = file.head(kPageBytes);
  const FileSignature* signature = find_signature(start);
  if (signature != nullptr && signature->kind == FileKind::lfs_pointer) {
    refuse_by_signature(*signature, path);
  }
  if (is_markup(start)) refuse_text(path);
}

void refuse_unreadable(const Bytes& file, const Path& path) {
  if (file.size() == 0) {
    throw_damaged(path, "it is empty, as after a save or a download that failed");
  }
  refuse_placeholder(file, path);
  const FileFormat format = detect_format(file, path);
  if (format == FileFormat::tensorflow_v1) {
    throw InputError(fmt::format(
        "{} is in TensorFlow's single-file V1 format, which cairnn does not read; convert it to V2 "
        "with TensorFlow: read it with tf.train.load_checkpoint and write the tensors with "
        "tf.raw_ops.SaveV2 (docs/migration-tensorflow.md has the script)",
        path.string()));
  }
  if (format != FileFormat::unknown) return;
  const std::string start = file.head(kPageBytes);
  if (const FileSignature* signature = find_signature(start)) refuse_by_signature(*signature, path);
  if (pickle::looks_like_pickle(file)) refuse_pickle(file, path);
  if (has_only_text_bytes(start)) refuse_text(path);
  if (start.find_first_not_of('\0') == std::string::npos) {
    throw_damaged(path, "it starts with nothing but zero bytes, as after a crash during a save");
  }
}

std::optional<std::int64_t> saved_step(const std::map<std::string, Scalar>& scalars,
                                       const Path& path) {
  for (const char* key : {"step", "global_step"}) {
    const auto* step = find_scalar<std::int64_t>(scalars, key);
    if (step != nullptr && *step >= 0) return *step;
  }
  return step_in_name(path);
}

std::unique_ptr<Source> open_foreign(FileSystem& files, const Path& path) {
  if (const auto prefix = bundle_prefix(files, path)) return open_tensorflow_bundle(files, *prefix);
  if (path.filename() == ".metadata") return open_distributed_checkpoint(files, path);
  if (is_absent(files, path)) return nullptr;
  if (path.extension() == ".distcp") {
    throw InputError(fmt::format(
        "{} is only one part of a PyTorch distributed checkpoint; give the folder that has all the "
        "parts and the hidden file .metadata",
        path.string()));
  }
  if (path.extension().string().starts_with(".data-")) {
    throw_damaged(path, "the .index file that describes it is missing");
  }
  const Bytes file = open_file(files, path);
  refuse_unreadable(file, path);
  const FileFormat format = detect_format(file, path);
  if (format == FileFormat::torch_zip) return open_torch_zip(file, path);
  if (format == FileFormat::torch_legacy) return open_torch_legacy(file, path);
  if (format == FileFormat::npy || format == FileFormat::npz) return open_numpy(file, path, format);
  if (format == FileFormat::shard_index) return open_shards(files, path);
  if (format == FileFormat::safetensors || path.extension() == kTensorSuffix) {
    return open_safetensors(files, path);
  }
  throw InputError(
      fmt::format("{} is not a checkpoint; give a run folder, a checkpoint's folder, a "
                  "safetensors, PyTorch or NumPy file, or a TensorFlow prefix",
                  path.string()));
}

}  // namespace cairnn::ckpt
