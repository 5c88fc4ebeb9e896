// A PyTorch distributed checkpoint: ".metadata" says where each chunk of each tensor, and each
// other value, lies in the ranks' ".distcp" files. Each such range is a torch.save archive of its
// own, which is opened when it is needed. Every byte of those files is in a range, or is left out.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/names.h"
#include "base/slices.h"
#include "base/text.h"
#include "foreign/formats.h"
#include "foreign/pytorch/torch_leaves.h"
#include "format/safetensors.h"

namespace cairnn::ckpt {
namespace {

/// A stretch of a ".distcp" file, which holds one whole torch.save archive.
struct DcpRange {
  std::string file;  ///< a name in the checkpoint's folder
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct DcpChunk {
  Shape start;
  Shape shape;
  DcpRange range;
};

/// A tensor, or any other value, which has one chunk with no shape.
struct DcpItem {
  std::string path;  ///< as it would be if torch.save had saved the same object
  bool is_tensor = false;
  ElementType type;
  Shape shape;
  std::vector<DcpChunk> chunks;  ///< none of a tensor's is empty
};

struct DcpMetadata {
  std::vector<DcpItem> items;
  /// Every range by its file, whether or not an item uses it.
  std::map<std::string, std::vector<DcpRange>> ranges;
  std::vector<LeftOut> left_out;
};

/// The way out for a checkpoint that is not read, as the end of a message.
constexpr const char* kDcpAdvice =
    "load it with torch.distributed.checkpoint and save it again with the default writer, or with "
    "torch.save";

class DcpParser {
 public:
  DcpMetadata run(const Bytes& file) && {
    Cursor cursor(file);
    const pickle::Pickle parsed(cursor);
    require(cursor.at_end(), "it goes on after its pickle");
    const Value root = parsed.root();
    if (!root.name().ends_with(".Metadata")) {
      throw Unsupported("is a pickle, but not the metadata of a PyTorch distributed checkpoint");
    }
    for_each_entry(field(root, "storage_data"),
                   [&](Value index, Value place) { add_range(index, place); });
    for_each_entry(field(root, "planner_data"),
                   [&](Value key, Value path) { paths_[name_of(key)] = path; });
    const Value described = field(root, "state_dict_metadata");
    require(described.kind == Kind::dict || described.kind == Kind::call, "it describes no values");
    for_each_entry(described, [&](Value key, Value item) { add_item(name_of(key), item); });
    for (const auto& [index, range] : unused_ranges_) {
      result_.left_out.push_back(
          {valid_utf8(index.first), "data that .metadata does not describe"});
    }
    // storage_meta and version say when and how it was saved.
    for_each_entry(root.state(), [&](Value key, Value value) {
      constexpr std::string_view kKnown[] = {"state_dict_metadata", "planner_data", "storage_data",
                                             "storage_meta", "version"};
      if (value.kind == Kind::none || std::ranges::count(kKnown, key.text()) > 0) return;
      result_.left_out.push_back({valid_utf8(name_of(key)), "an unknown field of .metadata"});
    });
    return std::move(result_);
  }

 private:
  using Value = pickle::Value;
  using Kind = pickle::Kind;
  /// An item's flat name, and where the chunk starts.
  using Index = std::pair<std::string, Shape>;

  template <typename Visit>
  static void for_each_entry(Value dict, const Visit& visit) {
    const std::span<const Value> pairs = dict.entries();
    for (std::size_t i = 0; i < pairs.size(); i += 2) visit(pairs[i], pairs[i + 1]);
  }

  static Value field(Value object, std::string_view name) {
    require(object.state().entries().size() <= 128, "a record in it has too many fields");
    return object.state().entry(name);
  }

  static std::uint64_t count_field(Value object, std::string_view name) {
    const Value count = field(object, name);
    require(count.kind == Kind::integer && count.integer >= 0,
            "an offset or length is not a count");
    return count.integer;
  }

  /// The pickle shares names and shapes, of which each use here is a copy.
  void charge(std::uint64_t bytes) { described_.spend(bytes + 64); }

  std::string name_of(Value text) {
    require(text.kind == Kind::text, "a name in it is not text");
    charge(2 * text.text().size());
    return std::string(text.text());
  }

  Shape counts_of(Value value) {
    Shape counts = as_counts(value);
    charge(2 * sizeof(std::int64_t) * counts.size());
    return counts;
  }

  void add_range(Value index, Value place) {
    if (const Value transform = field(place, "transform_descriptors").item(0);
        transform.kind != Kind::none) {
      throw Unsupported(fmt::format("describes data that is encoded as {}, which is not read; {}",
                                    json_quoted(transform.text().substr(0, 64)), kDcpAdvice));
    }
    if (field(place, "offset").kind == Kind::none) {
      throw Unsupported(
          fmt::format("was written by a storage writer of another kind; {}", kDcpAdvice));
    }
    const DcpRange range{name_of(field(place, "relative_path")), count_field(place, "offset"),
                         count_field(place, "length")};
    require(!range.file.empty() && range.file != "." && range.file != ".." &&
                range.file.find_first_of({'/', '\0'}) == std::string::npos,
            "it names a file outside its folder");
    const Value start = field(index, "offset");
    Index key{name_of(field(index, "fqn")), start.kind == Kind::none ? Shape() : counts_of(start)};
    require(unused_ranges_.emplace(std::move(key), range).second, "it has a chunk in two places");
    result_.ranges[range.file].push_back(range);
  }

  std::string path_of(const std::string& flat_name) {
    const auto found = paths_.find(flat_name);
    if (found == paths_.end() || found->second.items().empty()) return valid_utf8(flat_name);
    std::string path;
    for (const Value part : found->second.items()) {
      charge(0);
      path = child_path(path,
                        part.kind == Kind::integer ? std::to_string(part.integer) : name_of(part));
      require_at_most(path.size(), pickle::kLongestText, "bytes in a name");
    }
    return valid_utf8(path);
  }

  void add_chunk(DcpItem& item, const std::string& flat_name, Shape start, Shape shape) {
    charge(flat_name.size());
    const auto stored = unused_ranges_.extract({flat_name, start});
    if (stored.empty()) {
      throw Malformed(fmt::format("it has no place for a part of {}", json_quoted(item.path)));
    }
    item.chunks.push_back({std::move(start), std::move(shape), stored.mapped()});
    require_at_most(item.chunks.size(), kMaxSlices, "slices of a tensor");
  }

  void add_item(const std::string& flat_name, Value description) {
    DcpItem& item = result_.items.emplace_back(DcpItem{path_of(flat_name)});
    if (description.name().ends_with(".BytesStorageMetadata")) {
      return add_chunk(item, flat_name, {}, {});
    }
    // The properties were a dictionary before they were a tuple.
    const Value properties = field(description, "properties");
    const Value dtype = properties.state().kind == Kind::dict ? field(properties, "dtype")
                                                              : properties.state().item(0);
    item.is_tensor = true;
    item.type = torch_element_type(dtype.name().substr(dtype.name().rfind('.') + 1));
    item.shape = counts_of(field(description, "size"));
    checked_bytes(std::max<std::uint64_t>(item.type.bytes, 1), item.shape);
    std::vector<Shape> empty_starts;
    for (const Value chunk : field(description, "chunks").items()) {
      Shape start = counts_of(field(chunk, "offsets"));
      Shape shape = counts_of(field(chunk, "sizes"));
      if (checked_bytes(1, shape) == 0) {
        empty_starts.push_back(std::move(start));
      } else {
        add_chunk(item, flat_name, std::move(start), std::move(shape));
      }
    }
    // A rank that has no part of a small tensor still saves an empty one.
    for (Shape& start : empty_starts) {
      charge(flat_name.size());
      unused_ranges_.erase({flat_name, std::move(start)});
    }
  }

  DcpMetadata result_;
  std::map<Index, DcpRange> unused_ranges_;
  std::map<std::string, Value> paths_;
  Budget described_ = description_budget(2 * kMaxHeaderBytes);
};

class DcpSource final : public Source {
 public:
  DcpSource(FileSystem& files, const Path& metadata_path) {
    const Bytes file = open_metadata(files, metadata_path);
    metadata_ = naming_file(metadata_path, [&] { return DcpParser().run(file); });
    contents_ = {.path = parent_of(metadata_path), .format = "torch", .bytes = file.size()};
    contents_.files = {metadata_path.filename()};
    contents_.left_out = std::move(metadata_.left_out);
    naming_file(metadata_path, [&] {
      for (auto& [name, ranges] : metadata_.ranges) add_file(files, name, std::move(ranges));
      Budget unfolded = unfolding_budget(contents_.bytes);
      for (const DcpItem& item : metadata_.items) {
        item.is_tensor ? add_tensor(item) : add_value(item);
        unfolded.spend(checked_bytes(item.type.bytes, item.shape));
      }
    });
    std::ranges::sort(contents_.tensors, {}, &TensorInfo::key);
    contents_.step = saved_step(contents_.scalars, contents_.path);
  }

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    const auto [item, index] = places_.at(contents_.tensors[tensor].key);
    if (!item->is_tensor) return open_value(*item)->read(index, 0, sink);
    if (!item->chunks.empty()) open_chunk(*item, item->chunks[slice])->read(0, 0, sink);
  }

  void verify(ReplicaLoss replica_loss) override {
    for (const DcpItem& item : metadata_.items) {
      for (const DcpChunk& chunk : item.chunks) {
        const bool is_numbers = item.is_tensor && item.type.dtype != DType::opaque;
        (is_numbers ? open_chunk(item, chunk) : open_range(chunk.range))->verify(replica_loss);
      }
    }
  }

 private:
  struct Place {
    const DcpItem* item;
    std::size_t index;  ///< among the tensors inside a value that is not itself one
  };

  static Bytes open_metadata(FileSystem& files, const Path& path) {
    const Path folder = parent_of(path);
    if (is_absent(files, path)) {
      if (is_file(files, folder / "__0.metadata")) {
        throw InputError(fmt::format("{} has metadata for each rank, which is not read; {}",
                                     folder.string(), kDcpAdvice));
      }
      throw DamagedError(fmt::format(
          "{} is missing, so the save did not finish, or a copy skipped hidden files; copy the "
          "whole folder again, or use another checkpoint",
          path.string()));
    }
    Bytes file = open_file(files, path);
    if (!pickle::looks_like_pickle(file)) refuse_unreadable(file, path);
    return file;
  }

  void add_file(FileSystem& files, const std::string& name, std::vector<DcpRange> ranges) {
    std::ranges::sort(ranges, {}, &DcpRange::offset);
    const Path path = contents_.path / name;
    const Bytes file = open_file(files, path);
    refuse_placeholder(file, path);
    const std::string last = naming_file(path, [&] {
      for (const DcpRange& range : ranges) file.part(range.offset, range.bytes);
      const std::uint64_t start = ranges.back().offset;
      return file.text(start, std::min<std::uint64_t>(file.size() - start, 9));
    });
    if (looks_like_safetensors(last)) {
      throw Unsupported(fmt::format(
          "describes tensors that are saved in the safetensors variant, which is not read; {}",
          kDcpAdvice));
    }
    std::uint64_t end = 0, unused = file.size();
    for (const DcpRange& range : ranges) {
      require(range.offset >= end, "two of its values lie in one place");
      end = range.offset + range.bytes;
      unused -= range.bytes;
    }
    if (unused > 0) {
      contents_.left_out.push_back(
          {name, fmt::format("{} bytes that .metadata does not describe", unused)});
    }
    contents_.bytes += file.size();
    contents_.files.push_back(name);
    files_.emplace(name, file);
  }

  std::unique_ptr<Source> open_range(const DcpRange& range, const std::string& root = "") const {
    return open_torch_zip(files_.at(range.file).part(range.offset, range.bytes),
                          contents_.path / range.file, root);
  }

  std::unique_ptr<Source> open_value(const DcpItem& item) const {
    return open_range(item.chunks.front().range, item.path);
  }

  std::unique_ptr<Source> open_chunk(const DcpItem& item, const DcpChunk& chunk) const {
    std::unique_ptr<Source> source = open_range(chunk.range);
    const std::vector<TensorInfo>& held = source->contents().tensors;
    // Any more are attached to the tensor, and PyTorch's loader ignores them too.
    if (held.empty() || held[0].key != "tensor" || held[0].dtype != item.type.dtype ||
        held[0].shape != chunk.shape) {
      throw_damaged(
          contents_.path / chunk.range.file,
          fmt::format("its part of {} is not what .metadata describes", json_quoted(item.path)));
    }
    return source;
  }

  void add_entry(TensorInfo info, Place place) {
    require_at_most(places_.size() + 1, kMaxTensors, "tensors");
    info.key = unused_key(places_, info.key, clashes_);
    places_.emplace(info.key, place);
    contents_.tensors.push_back(std::move(info));
  }

  void add_tensor(const DcpItem& item) {
    if (item.type.dtype == DType::opaque) {
      contents_.left_out.push_back({item.path, "unsupported: a tensor of " + item.type.name});
      return;
    }
    TensorInfo info{item.path, item.type.dtype, item.shape};
    for (const DcpChunk& chunk : item.chunks) {
      info.slices.push_back({chunk.start, chunk.shape, chunk.range.file});
    }
    if (item.chunks.empty() && checked_bytes(1, item.shape) == 0) {
      info = whole_tensor(item.path, item.type.dtype, item.shape, contents_.files.front());
    }
    if (!slices_tile(info)) {
      throw Malformed(
          fmt::format("the chunks of {} do not make up the tensor", json_quoted(item.path)));
    }
    add_entry(std::move(info), {&item, 0});
  }

  void add_value(const DcpItem& item) {
    const std::unique_ptr<Source> source = open_value(item);
    const Contents& held = source->contents();
    for (std::size_t i = 0; i < held.tensors.size(); ++i) {
      charge(held.tensors[i].key.size() + 512);
      add_entry(held.tensors[i], {&item, i});
    }
    for (const auto& [key, value] : held.scalars) {
      charge(key.size() + scalar_memory(value));
      contents_.scalars.emplace(unused_key(contents_.scalars, key, clashes_), value);
    }
    for (const LeftOut& one : held.left_out) {
      charge(one.name.size() + one.reason.size());
      contents_.left_out.push_back(one);
    }
  }

  /// Each value is held to limits by itself, and this holds them all together.
  void charge(std::uint64_t bytes) { described_.spend(bytes + 128); }

  DcpMetadata metadata_;
  std::map<std::string, Bytes> files_;
  std::map<std::string, Place> places_;  ///< by key
  std::uint64_t clashes_ = 0;
  Budget described_ = description_budget(kMaxHeaderBytes);
};

}  // namespace

std::unique_ptr<Source> open_distributed_checkpoint(FileSystem& files, const Path& metadata) {
  return std::make_unique<DcpSource>(files, metadata);
}

}  // namespace cairnn::ckpt
