#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/native_folder.h"

namespace cairnn::ckpt {

/// One of our checkpoints on disk.
struct Stored {
  Path path;
  SaveInfo save;
  std::uint64_t bytes = 0;
  std::string damage;  ///< why its manifest is unreadable; then only the step is known
  bool in_best = false;

  std::int64_t step() const { return save.step; }
  bool competes() const;
  CheckpointInfo info() const;
};

enum class Names {
  managed,  ///< only "model-<step>"; a user's copy under another name is not the manager's
  any
};

/// Our checkpoints directly in `folder`, oldest first, leaving out those that were set aside. One
/// that the system cannot read, or of a later version, is thrown unless everything is listed.
std::vector<Stored> scan_folder(FileSystem& files, const Path& folder, Names names,
                                Listing listing = Listing::distinct);

/// Opens every file and checks its size. A replica's file that is bad fails only when it is used.
std::unique_ptr<Source> open_native(FileSystem& files, const Path& folder);

/// Whether `a` ranks above `b`. What has no score comes last, and of equals the earlier first.
bool outranks(const Stored& a, const Stored& b, Better better);

/// What a run can go on from, in the order to try them: newest first, recent before best.
std::vector<Stored> resume_order(const std::vector<Stored>& recent,
                                 const std::vector<Stored>& best);

/// In the order in which to try them for the best.
std::vector<Stored> best_first(std::vector<Stored> stored);

/// The last "model-<step>", if it is ours. It spares a watcher from reading every manifest.
std::optional<Path> newest_by_name(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
