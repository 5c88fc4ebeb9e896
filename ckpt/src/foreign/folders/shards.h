#pragma once

#include <memory>
#include <string>
#include <vector>

#include "foreign/file_names.h"
#include "format/source.h"

namespace cairnn::ckpt {

/// Opens a set of shards that has no index. `set` ends in its ShardName::of_set. Returns null if
/// there is none of them; that some are missing is damage.
std::unique_ptr<Source> open_shard_set(FileSystem& files, const Path& set);

/// What the shard `file`, opened alone, leaves out of its checkpoint; nothing for any other file.
std::vector<LeftOut> rest_of_shards(const Path& file);

/// The sorted names in `folder`, with each set of shards as one name: its index's, or else its
/// ShardName::of_set.
std::vector<std::string> names_with_shards_joined(FileSystem& files, const Path& folder);

}  // namespace cairnn::ckpt
