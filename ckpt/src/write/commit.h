#pragma once

#include <map>
#include <optional>
#include <string>

#include "files/io.h"
#include "write/layout.h"

namespace cairnn::ckpt {

/// A program's state at one moment.
struct Snapshot {
  std::shared_ptr<const SlotLayout> layout;
  std::byte* buffer = nullptr;
  std::map<std::string, Scalar> scalars;
  std::map<std::string, std::string> side_files;
  /// The checksums that were taken during the copy, by their bytes' place in the buffer.
  std::map<std::size_t, std::uint32_t> known_crcs = {};
};

/// Writes the checkpoint durably into a hidden sibling of `target`, for `publish` to rename, and
/// returns its size. Staging that fails leaves nothing behind.
std::uint64_t stage_snapshot(FileSystem& files, const Snapshot& snapshot, const SaveInfo& save,
                             const Path& target);
/// Stages the checkpoint at `source` by hard links, or by copies where there are none, with another
/// `save` if one is given.
void stage_copy(FileSystem& files, const Path& source, const Path& target,
                const std::optional<SaveInfo>& save = {});
/// Once it returns, a power cut cannot lose the checkpoint. At every moment before, one that was
/// already at `target` can be found.
void publish(FileSystem& files, const Path& target, const Warn& warn);

/// Undoes or completes what an interrupted `publish` left of the checkpoint that it replaced.
void settle_replaced(FileSystem& files, const Path& target, const Warn& warn);

/// Deletes checkpoints of one folder. Each is whole until it has durably lost its name.
void delete_checkpoints(FileSystem& files, const std::vector<Path>& victims, const Warn& warn);

/// Deletes `trash`, which was the checkpoint `target`. A checkpoint has no folders, so any inside
/// are the user's: they stay, under a visible name that nothing prunes, and a warning tells of it.
void empty_trash(FileSystem& files, const Path& trash, const Path& target, const Warn& warn);

/// Renames a folder to `name`, or to the first free one of "<name>-2", "<name>-3" and so on.
Path move_aside(FileSystem& files, const Path& folder, const Path& name);

}  // namespace cairnn::ckpt
