#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "foreign/foreign.h"
#include "foreign/formats.h"
#include "safetensors.h"

namespace cairnn::ckpt {
namespace {

/// Which file holds each tensor.
std::map<std::string, std::string> read_weight_map(FileSystem& files, const Path& index) {
  using Json = nlohmann::json;
  const Bytes file(std::make_shared<InputFile>(files, index));
  refuse_unreadable(file, index);
  return naming_file(index, [&] {
    require_at_most(file.size(), kMaxHeaderBytes, "bytes in an index");
    std::size_t events = 0;
    const auto hold_to_limits = [&](int depth, Json::parse_event_t, const Json&) {
      require_at_most(depth, 16, "levels of nesting");
      require_at_most(++events / 2, kMaxTensors, "tensors");
      return true;
    };
    const Json json = Json::parse(file.text(0, file.size()), hold_to_limits, false);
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

std::unique_ptr<Source> open_one_shard(FileSystem& files, const Path& path) {
  const Bytes file(std::make_shared<InputFile>(files, path));
  const FileFormat format = detect_format(file, path);
  refuse_unreadable(file, path);
  if (format == FileFormat::torch_zip) return open_torch_zip(file, path);
  if (format == FileFormat::torch_legacy) return open_torch_legacy(file, path);
  return open_safetensors(files, path);
}

class ShardedSource final : public Source {
 public:
  ShardedSource(FileSystem& files, const Path& index) {
    contents_.path = index;
    contents_.format = "safetensors";
    for (const auto& [key, name] : read_weight_map(files, index)) {
      std::unique_ptr<Source>& shard = shards_[name];
      if (!shard) {
        shard = open_one_shard(files, parent_of(index) / name);
        contents_.format = shard->contents().format;
        contents_.bytes += shard->contents().bytes;
        const auto& metadata = shard->contents().scalars;
        contents_.scalars.insert(metadata.begin(), metadata.end());
      }
      const std::vector<TensorInfo>& held = shard->contents().tensors;
      const auto found = std::ranges::lower_bound(held, key, {}, &TensorInfo::key);
      if (found == held.end() || found->key != key) {
        throw_damaged(index, fmt::format("it lists '{}', which {} lacks", key, name));
      }
      contents_.tensors.push_back(*found);
      places_.emplace_back(shard.get(), found - held.begin());
    }
  }

  const Contents& contents() const override { return contents_; }

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    places_[tensor].first->read(places_[tensor].second, slice, sink);
  }

  void verify(ReplicaLoss replica_loss) override {
    for (const auto& [name, shard] : shards_) shard->verify(replica_loss);
  }

 private:
  Contents contents_;
  std::map<std::string, std::unique_ptr<Source>> shards_;
  std::vector<std::pair<Source*, std::size_t>> places_;
};

}  // namespace

std::unique_ptr<Source> open_shards(FileSystem& files, const Path& index) {
  return std::make_unique<ShardedSource>(files, index);
}

std::set<std::string> shard_names(FileSystem& files, const Path& index) {
  std::set<std::string> names;
  for (const auto& [tensor, name] : read_weight_map(files, index)) names.insert(name);
  return names;
}

}  // namespace cairnn::ckpt
