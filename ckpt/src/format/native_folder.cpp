#include "format/native_folder.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/names.h"

namespace cairnn::ckpt {
namespace {

bool has_mark(FileSystem& files, const Path& path, std::string_view mark) {
  constexpr std::uint64_t kMarkWithin = 64;
  return start_of_file(files, path, kMarkWithin).find(mark) != std::string::npos;
}

bool is_our_tensor_file(FileSystem& files, const Path& file) {
  return has_mark(files, file, fmt::format(R"("{}":"{}")", kMarkKey, kMarkValue));
}

std::string read_manifest_text(FileSystem& files, const Path& folder) {
  return *retry_beside_writer([&](bool is_last) -> std::optional<std::string> {
    try {
      if (auto text = read_small_file(files, folder / kManifestName)) return text;
      throw DamagedError("it is missing");
    } catch (const DamagedError&) {
      if (is_absent(files, folder))
        throw CheckpointNotFound(folder.string() + " has just been removed");
      if (is_last) throw;
      return std::nullopt;
    }
  });
}

}  // namespace

std::string start_of_file(FileSystem& files, const Path& path, std::uint64_t bytes) {
  try {
    return is_file(files, path) ? open_file(files, path).head(bytes) : "";
  } catch (const DamagedError&) {
    return {};
  }
}

bool has_our_manifest(FileSystem& files, const Path& folder) {
  return has_mark(files, folder / kManifestName, R"("format":"cairnn-checkpoint")");
}

bool is_native(FileSystem& files, const Path& folder) {
  return has_our_manifest(files, folder) || is_our_tensor_file(files, folder / kModelFileName);
}

bool is_native_if_readable(FileSystem& files, const Path& folder) {
  try {
    return is_native(files, folder);
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
    return false;
  }
}

bool is_moving_or_native(FileSystem& files, const Path& folder) {
  return is_absent(files, folder) || is_native_if_readable(files, folder) ||
         is_absent(files, folder);
}

bool may_be_native(FileSystem& files, const Path& folder) {
  if (is_native(files, folder)) return true;
  const auto names = names_in(files, folder);
  if (names.empty()) return is_folder(files, folder);
  if (std::ranges::count(names, kManifestName) > 0 && std::ranges::count(names, kModelFileName) > 0)
    return true;
  // A copy that was cut short may have brought any of the files.
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name.ends_with(kTensorSuffix) && is_our_tensor_file(files, folder / name);
  });
}

Manifest load_manifest(FileSystem& files, const Path& folder) {
  const Path path = folder / kManifestName;
  try {
    return parse_manifest(read_manifest_text(files, folder));
  } catch (const CheckpointNotFound&) {
    throw;
  } catch (const DamagedError& error) {
    throw DamagedError(fmt::format("{}: {}", path.string(), error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace cairnn::ckpt
