// Telling our checkpoints from other folders, while a writer may be moving them.
#pragma once

#include "format/manifest.h"

namespace cairnn::ckpt {

/// A folder that is being replaced is away for a moment. So a reader believes that something is
/// missing only after several attempts, each of which a writer would have to spoil with a new save.
/// This calls `attempt(is_last)` until its result is true, and returns the last result.
template <typename Attempt>
auto retry_beside_writer(const Attempt& attempt) {
  constexpr int kAttempts = 6;
  for (int count = 1;; ++count) {
    if (auto result = attempt(count == kAttempts); result || count == kAttempts) return result;
  }
}

/// The metadata at the start of each of a checkpoint's tensor files.
inline constexpr std::string_view kMarkKey = "checkpoint";
inline constexpr std::string_view kMarkValue = "cairnn";

bool has_our_manifest(FileSystem& files, const Path& folder);
/// Whether a folder, whole or damaged, bears the marks of one of our checkpoints. Nothing else is
/// ever deleted.
bool is_native(FileSystem& files, const Path& folder);

/// For a folder of any name: one that is closed to us, such as lost+found, is someone else's.
bool is_native_if_readable(FileSystem& files, const Path& folder);

/// For a folder that has just shown no marks of ours. If a writer was replacing it, it is still
/// away, or is back with them.
bool is_moving_or_native(FileSystem& files, const Path& folder);

/// Whether "model-<step>" is to be taken for a checkpoint: also when too little of it is left to
/// tell, since a damaged run must not pass for a new one.
bool may_be_native(FileSystem& files, const Path& folder);

/// Empty if there is no such file.
std::string start_of_file(FileSystem& files, const Path& path, std::uint64_t bytes);

/// Throws CheckpointNotFound if the folder itself is gone.
Manifest load_manifest(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
