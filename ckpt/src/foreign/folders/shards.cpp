// A checkpoint whose tensors are spread over several files, with or without an index of them.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "foreign/folders/joined_source.h"
#include "foreign/formats.h"
#include "format/safetensors.h"

namespace cairnn::ckpt {
namespace {

/// Which file holds each tensor.
std::map<std::string, std::string> read_weight_map(FileSystem& files, const Path& index) {
  using Json = nlohmann::json;
  const Bytes file = open_file(files, index);
  refuse_unreadable(file, index);
  return naming_file(index, [&] {
    require_at_most(file.size(), kMaxHeaderBytes, "bytes in an index");
    std::size_t events = 0;
    const auto hold_to_limits = [&](int depth, Json::parse_event_t, const Json&) {
      require_at_most(depth, 16, "levels of nesting");
      require_at_most(++events / 2, kMaxTensors, "tensors");
      return true;
    };
    const Json json = Json::parse(file.text(), hold_to_limits, false);
    const auto listed = json.find("weight_map");
    require(listed != json.end() && listed->is_object(), "it is not JSON with a 'weight_map'");
    std::map<std::string, std::string> weight_map;
    for (const auto& [tensor, shard] : listed->items()) {
      require(shard.is_string(), "a shard's name is not text");
      const Path name = shard.get<std::string>();
      require(name.is_relative() && std::ranges::count(name, Path("..")) == 0 &&
                  name.has_filename() && name.native().find('\0') == std::string::npos,
              "it names a shard outside its folder");
      weight_map[tensor] = name.lexically_normal().string();
    }
    return weight_map;
  });
}

std::unique_ptr<Source> open_one_shard(FileSystem& files, const Path& path,
                                       const JoinedSource& earlier) {
  const Bytes file = open_file(files, path);
  const FileFormat format = detect_format(file, path);
  refuse_unreadable(file, path);
  if (format == FileFormat::torch_zip) return open_torch_zip(file, path);
  if (format == FileFormat::torch_legacy) return open_torch_legacy(file, path);
  return open_safetensors(files, path, earlier.tensor_count());
}

/// The files of a set that `folder` has, by their numbers.
std::map<std::int64_t, ShardName> shards_present(FileSystem& files, const Path& folder,
                                                 const std::string& set) {
  std::map<std::int64_t, ShardName> present;
  for (const std::string& name : names_in(files, folder)) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    if (!shard || shard->of_set() != set) continue;
    if (!shard->number || shard->number > shard->count ||
        !present.emplace(*shard->number, *shard).second) {
      throw_damaged(folder / name, "its number has no place among the other shards'");
    }
  }
  return present;
}

/// Some programs count from 0, and some of those end at the count nonetheless.
void require_every_shard(const std::map<std::int64_t, ShardName>& present, const Path& folder) {
  const auto& [lowest, example] = *present.begin();
  const std::int64_t last = lowest == 0 ? example.count - 1 : example.count;
  for (std::int64_t number = 1; number <= last; ++number) {
    if (present.contains(number)) continue;
    const std::string name =
        fmt::format("{}{:0{}}{}", example.before, number, example.digits.size(), example.after);
    throw DamagedError(fmt::format("{} is missing; the checkpoint needs all of its {} shards",
                                   (folder / name).string(), example.count));
  }
}

}  // namespace

std::unique_ptr<Source> open_shards(FileSystem& files, const Path& index) {
  const Path folder = parent_of(index);
  const std::map<std::string, std::string> weight_map = read_weight_map(files, index);
  std::map<std::string, std::vector<std::string>> keys_by_shard;
  for (const auto& [key, name] : weight_map) keys_by_shard[name].push_back(key);

  JoinedSource joined(files, index);
  joined.draft().format = "safetensors";
  std::set<std::string> sets;
  for (const auto& [name, keys] : keys_by_shard) {
    std::unique_ptr<Source> shard = open_one_shard(files, folder / name, joined);
    for (const std::string& key : keys) {
      if (!std::ranges::binary_search(shard->contents().tensors, key, {}, &TensorInfo::key)) {
        throw_damaged(index, fmt::format("it lists '{}', which {} lacks", key, name));
      }
    }
    joined.add(std::move(shard), "", Role::weight, [&, own = name](const std::string& key) {
      const auto listed = weight_map.find(key);
      return listed != weight_map.end() && listed->second != own;
    });
    joined.draft().files.push_back(name);
    if (const auto numbered = parse_shard_name(name)) sets.insert(numbered->of_set());
  }
  for (const std::string& name : names_in(files, folder)) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    if (!shard || !sets.contains(shard->of_set()) || keys_by_shard.contains(name)) continue;
    joined.leave_out({{name, "the index of the shards does not list it"}});
    joined.draft().files.push_back(name);
  }
  return std::move(joined).finish();
}

std::unique_ptr<Source> open_shard_set(FileSystem& files, const Path& set) {
  const Path folder = parent_of(set);
  const auto present = shards_present(files, folder, set.filename());
  if (present.empty()) return nullptr;
  require_every_shard(present, folder);
  JoinedSource joined(files, set);
  for (const auto& [number, shard] : present) {
    const std::string name = shard.before + shard.digits + shard.after;
    std::unique_ptr<Source> part = open_one_shard(files, folder / name, joined);
    for (const TensorInfo& tensor : part->contents().tensors) {
      if (!joined.has_tensor(tensor.key)) continue;
      throw InputError(fmt::format(
          "{} has '{}', as an earlier shard does, and no index says how they join; restore the "
          "index, or name one file",
          (folder / name).string(), tensor.key));
    }
    if (!joined.draft().step) joined.draft().step = part->contents().step;
    joined.add(std::move(part), "", Role::weight);
    joined.draft().files.push_back(name);
  }
  return std::move(joined).finish();
}

std::vector<std::string> names_with_shards_joined(FileSystem& files, const Path& folder) {
  const auto joined = [](const std::string& name) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    return shard ? shard->of_set() : name;
  };
  const std::vector<std::string> names = names_in(files, folder);
  std::set<std::string> result;
  for (const std::string& name : names) result.insert(joined(name));
  for (const std::string& index : names) {
    if (!index.ends_with(kShardIndexSuffix) || is_unfinished_name(index)) continue;
    try {
      for (const auto& entry : read_weight_map(files, folder / index))
        result.erase(joined(entry.second));
    } catch (const Error&) {
      // Opening the index reports it. Until it is mended, it still stands for its shards.
      std::erase_if(result, [&](const std::string& name) {
        return parse_shard_name(name) && base_name(name) == base_name(index);
      });
    }
  }
  return {result.begin(), result.end()};
}

}  // namespace cairnn::ckpt
