#include "foreign/pytorch/dcp_metadata.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "foreign/bookkeeping.h"
#include "foreign/pytorch/torch_tensor.h"

namespace cairnn::ckpt {
namespace {

class DcpParser {
 public:
  DcpMetadata run(pickle::Value root) {
    if (!root.name().ends_with(".Metadata")) {
      throw Unsupported("is a pickle, but not the metadata of a PyTorch distributed checkpoint");
    }
    take_ranges(field(root, "storage_data"));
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

  void take_ranges(Value storage_data) {
    for_each_entry(storage_data, [&](Value index, Value place) {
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
      Index key{name_of(field(index, "fqn")),
                start.kind == Kind::none ? Shape() : counts_of(start)};
      require(unused_ranges_.emplace(std::move(key), range).second, "it has a chunk in two places");
      result_.ranges.push_back(range);
    });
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
  Allowance described_ = description_allowance(2 * kMaxHeaderBytes);
};

}  // namespace

DcpMetadata parse_dcp_metadata(const Bytes& file) {
  Cursor cursor(file);
  const pickle::Pickle parsed(cursor);
  require(cursor.at_end(), "it goes on after its pickle");
  return DcpParser().run(parsed.root());
}

}  // namespace cairnn::ckpt
