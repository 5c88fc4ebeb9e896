#pragma once

#include <optional>
#include <string>
#include <vector>

#include "files/io.h"
#include "format/manifest.h"

namespace cairnn::ckpt {

inline constexpr std::string_view kRecentFolder = "save_model";
inline constexpr std::string_view kBestFolder = "best_model";
inline constexpr std::string_view kStateName = "checkpoint";
inline constexpr std::string_view kTopName = "topk_checkpoint";
inline constexpr std::string_view kLogName = "metric.log";

/// Hidden siblings of a checkpoint: one being written, one being deleted, and one that stands in
/// for the moment in which another of its name takes its place.
inline constexpr std::string_view kStagingSuffix = ".tmp";
inline constexpr std::string_view kTrashSuffix = ".trash";
inline constexpr std::string_view kReplacedSuffix = ".replaced";

/// Ends the name of a deleted checkpoint's folder, where that holds folders of the user's.
inline constexpr std::string_view kKeptSuffix = ".kept";

/// One of our checkpoints on disk.
struct Stored {
  Path path;
  Standing standing;
  std::uint64_t bytes = 0;
  std::string damage;  ///< why its manifest is unreadable; then only the step is known
  bool in_best = false;

  bool competes() const;
  CheckpointInfo info() const;
};

/// The name of the checkpoint that the hidden sibling `name` belongs to.
std::optional<std::string> owner_of_sibling(std::string_view name, std::string_view suffix);

/// For a folder of any name: one that is closed to us, such as lost+found, is someone else's.
bool is_native_if_readable(FileSystem& files, const Path& folder);

/// For a folder that has just shown no marks of ours. If a writer was replacing it, it is still
/// away, or is back with them.
bool is_moving_or_native(FileSystem& files, const Path& folder);

/// Whether "model-<step>" is to be taken for a checkpoint: also when too little of it is left to
/// tell, since a damaged run must not pass for a new one.
bool may_be_native(FileSystem& files, const Path& folder);

enum class Names {
  managed,  ///< only "model-<step>"; a user's copy under another name is not the manager's
  any
};

/// What becomes of a checkpoint that the system cannot read, or that is of a later version.
enum class Unreadable {
  thrown,
  listed  ///< with the error as its `damage`
};

/// Our checkpoints directly in `folder`, oldest first, leaving out those that were set aside.
std::vector<Stored> scan_folder(FileSystem& files, const Path& folder, Names names,
                                Unreadable unreadable = Unreadable::thrown);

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
