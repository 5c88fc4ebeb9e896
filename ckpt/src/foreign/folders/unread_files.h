#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "files/io.h"

namespace cairnn::ckpt {

/// Nothing unless `file` can be read, and is known to hold no tensors of its own: it is text, a
/// graph, a log or a picture.
std::optional<std::uint64_t> size_as_side_file(FileSystem& files, const Path& file);

/// Of a file or a folder. Whatever cannot be examined, or lies deeper than `levels_below`, may.
bool may_hold_tensors(FileSystem& files, const Path& path, int levels_below = 3);

/// Each entry of `folder` that is not in `read`, as left out for `reason`. A checkpoint that is a
/// folder ends its opening with this, so that what its reader never thought of is still reported.
std::vector<LeftOut> unread_files(FileSystem& files, const Path& folder,
                                  const std::set<std::string>& read, const std::string& reason);

}  // namespace cairnn::ckpt
