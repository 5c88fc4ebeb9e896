// Says what a file is that no reader takes, and what to do about it.

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "cairnn/ckpt/file_signatures.h"
#include "foreign/formats.h"
#include "foreign/pickle.h"

namespace cairnn::ckpt {
namespace {

std::string first_page(const Bytes& file) {
  return file.text(0, std::min<std::uint64_t>(file.size(), kPageBytes));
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

void refuse_placeholder(const Bytes& file, const Path& path) {
  const std::string start = first_page(file);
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
  const std::string start = first_page(file);
  if (const FileSignature* signature = find_signature(start)) refuse_by_signature(*signature, path);
  if (pickle::looks_like_pickle(file)) refuse_pickle(file, path);
  if (has_only_text_bytes(start)) refuse_text(path);
  if (start.find_first_not_of('\0') == std::string::npos) {
    throw_damaged(path, "it starts with nothing but zero bytes, as after a crash during a save");
  }
}

}  // namespace cairnn::ckpt
