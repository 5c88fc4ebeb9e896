#pragma once

#include <memory>

#include "files/io.h"
#include "format/manifest.h"

namespace cairnn::ckpt {

/// A folder that is being replaced is away for a moment. So a reader believes that something is
/// missing only after this many looks, each of which a writer would have to spoil with a new save.
inline constexpr int kLooks = 6;

/// The metadata at the start of each of a checkpoint's tensor files.
inline constexpr std::string_view kMarkKey = "checkpoint";
inline constexpr std::string_view kMarkValue = "cairnn";

bool has_our_manifest(FileSystem& files, const Path& folder);
bool is_our_tensor_file(FileSystem& files, const Path& file);
/// Whether a folder, whole or damaged, bears the marks of one of our checkpoints. Nothing else is
/// ever deleted.
bool is_native(FileSystem& files, const Path& folder);

struct LoadedManifest {
  Manifest manifest;
  std::string seal;
  std::uint64_t bytes = 0;  ///< of the whole checkpoint
};

/// Throws CheckpointNotFound if the folder itself is gone.
LoadedManifest load_manifest(FileSystem& files, const Path& folder);

/// Opens every file and checks its size. A replica's file that is bad fails only when it is used.
std::unique_ptr<Source> open_native(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
