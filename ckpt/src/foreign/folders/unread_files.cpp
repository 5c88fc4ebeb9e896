#include "foreign/folders/unread_files.h"

#include <algorithm>

#include "cairnn/ckpt/plain_pickle.h"
#include "foreign/file_names.h"

namespace cairnn::ckpt {
namespace {

bool starts_as_text(const Bytes& file) {
  const auto is_text = [](unsigned char byte) {
    return byte >= ' ' || (byte >= '\t' && byte <= '\r');
  };
  return std::ranges::all_of(file.head(kPageBytes), is_text);
}

bool is_plain_data(const PlainValue& value) {
  return value.kind != PlainValue::Kind::other && std::ranges::all_of(value.keys, is_plain_data) &&
         std::ranges::all_of(value.items, is_plain_data);
}

/// Such as a vocabulary or a program's settings.
bool is_pickle_without_arrays(FileSystem& files, const Path& path) {
  constexpr std::uint64_t kLargestExamined = 1 << 20;
  if (path.extension() != ".pkl" || open_file(files, path).size() > kLargestExamined) return false;
  const std::optional<PlainValue> value = read_plain_pickle(path, files);
  return value && is_plain_data(*value);
}

}  // namespace

std::optional<std::uint64_t> size_as_side_file(FileSystem& files, const Path& file) {
  const std::string name = file.filename().string();
  if (extension_kind(name) != Extension::other || name.ends_with(".distcp")) return {};
  bool is_known = name.starts_with("events.out.tfevents.");
  for (const char* ending : {".pb", ".model", ".png", ".jpg", ".pdf"}) {
    is_known = is_known || name.ends_with(ending);
  }
  try {
    if (!is_file(files, file)) return {};
    const Bytes input = open_file(files, file);
    return is_known || starts_as_text(input) ? std::optional(input.size()) : std::nullopt;
  } catch (const Error&) {
    return {};
  }
}

bool may_hold_tensors(FileSystem& files, const Path& path, int levels_below) {
  // Hidden ones belong to Git, editors and file managers.
  if (path.filename().native().starts_with('.') && path.filename() != ".metadata") return false;
  try {
    const FileSystem::Kind kind = kind_of(files, path);
    if (kind == FileSystem::Kind::file && is_pickle_without_arrays(files, path)) return false;
    if (kind != FileSystem::Kind::folder) return !size_as_side_file(files, path);
    return std::ranges::any_of(names_in(files, path), [&](const std::string& name) {
      return levels_below == 0 || may_hold_tensors(files, path / name, levels_below - 1);
    });
  } catch (const Error&) {
    return true;
  }
}

std::vector<LeftOut> unread_files(FileSystem& files, const Path& folder,
                                  const std::set<std::string>& read, const std::string& reason) {
  std::vector<LeftOut> unread;
  for (const std::string& name : names_in(files, folder)) {
    if (read.contains(name)) continue;
    unread.push_back({name, reason, may_hold_tensors(files, folder / name)});
  }
  return unread;
}

}  // namespace cairnn::ckpt
