// Writes and reads manifest.json (docs/format.md). Invariant: once a manifest has parsed, each byte
// of each file that it lists is under exactly one checksum.

#include "format/manifest.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/names.h"
#include "base/slices.h"
#include "base/text.h"
#include "format/strict_json.h"

namespace cairnn::ckpt {
namespace {

using ManifestJson = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

// In the order of Role.
constexpr std::array<std::string_view, 4> kRoleNames{"weight", "average", "slot", "state"};

/// The shortest digits that give the number back, which nlohmann/json does not always write.
std::string metric_json(std::optional<double> metric) {
  if (!metric) return "null";
  const std::string text = std::isnan(*metric) ? "nan" : fmt::format("{}", *metric);
  return std::isfinite(*metric) ? text : json_quoted(text);
}

std::string scalar_json(const Scalar& scalar) {
  if (const auto* text = std::get_if<std::string>(&scalar)) {
    // Each character of "bytes" stands for one byte.
    return "{" + json_entry(is_utf8(*text) ? "string" : "bytes", json_quoted(*text)) + "}";
  }
  OrderedJson json;
  if (const auto* whole = std::get_if<std::int64_t>(&scalar)) json["int64"] = *whole;
  if (const auto* list = std::get_if<Shape>(&scalar)) json["int64s"] = *list;
  if (const auto* real = std::get_if<double>(&scalar)) {
    json["float64"] = fmt::format("{:016x}", std::bit_cast<std::uint64_t>(*real));
  }
  return json.dump();
}

OrderedJson tensor_json(const Inventory& inventory, const Record& record, std::size_t index) {
  const TensorInfo& tensor = inventory.tensors[index];
  OrderedJson slices;
  std::size_t at = inventory.first_slice[index];
  for (const SliceInfo& slice : tensor.slices) {
    const StoredSlice& stored = inventory.slices[at];
    OrderedJson item = {
        {"file", slice.file}, {"offset", stored.offset}, {"crc32", record.slice_crcs[at++]}};
    if (stored.name != tensor.key) item["name"] = stored.name;
    if (tensor.slices.size() > 1) item.update({{"start", slice.start}, {"shape", slice.shape}});
    slices.push_back(std::move(item));
  }
  return {{"dtype", dtype_name(tensor.dtype)},
          {"shape", tensor.shape},
          {"role", kRoleNames[static_cast<int>(tensor.role)]},
          {"slices", std::move(slices)}};
}

/// Appends a member whose items stand one to a line, between the two `brackets`.
template <typename Items, typename Encode>
void append_section(std::string& out, std::string_view name, std::string_view brackets,
                    const Items& items, const Encode& encode) {
  out += fmt::format(",\n\"{}\":{}", name, brackets[0]);
  const char* separator = "\n";
  for (const auto& item : items) {
    (out += separator) += encode(item);
    separator = ",\n";
  }
  out += brackets[1];
}

std::uint64_t count_member(const ManifestJson& object, const char* name) {
  return json_count(json_member(object, name));
}

bool parse_flag(const ManifestJson& root, const char* name) {
  const ManifestJson& value = json_member(root, name);
  if (!value.is_boolean()) throw DamagedError(fmt::format("\"{}\" is not true or false", name));
  return value.get<bool>();
}

std::optional<double> parse_metric(const ManifestJson& value) {
  if (value.is_null()) return std::nullopt;
  if (value.is_number()) return value.get<double>();
  const std::string& text = json_string(value);
  if (text == "inf" || text == "-inf" || text == "nan") return parse_number<double>(text);
  throw DamagedError("the metric is not a number");
}

/// A checkpoint has the lowest version that can hold it, so older releases read all that they can.
int version_for(const std::vector<std::string>& features) { return features.empty() ? 1 : 2; }

std::vector<std::string> parse_features(const ManifestJson& root) {
  const std::int64_t version = json_count(json_member(root, "version"));
  std::vector<std::string> features;
  if (version == 2 && root.contains("features")) {
    for (const ManifestJson& name : json_array(root["features"]))
      features.push_back(json_string(name));
  }
  if (version == version_for(features)) return features;
  throw InputError(
      fmt::format("it has format version {}, and this release reads version 1, and version 2 with "
                  "its features; use a later release",
                  version));
}

SaveInfo parse_save_info(const ManifestJson& root) {
  std::vector<std::string> features = parse_features(root);  // first, since it checks the version
  return {json_count(json_member(root, "step")),
          parse_metric(json_member(root, "metric")),
          json_string(json_member(root, "better")) == "higher" ? Better::higher : Better::lower,
          parse_flag(root, "ranked"),
          parse_flag(root, "keep_forever"),
          parse_flag(root, "adopted"),
          std::move(features)};
}

double parse_float64(const std::string& hex) {
  const auto bits = parse_number<std::uint64_t>(hex, 16);
  if (hex.size() != 16 || !bits) throw DamagedError("a float64 is not 16 hexadecimal digits");
  return std::bit_cast<double>(*bits);
}

std::string parse_bytes(const std::string& text) {
  const auto is_past_latin1 = [](unsigned char lead) { return lead > 0xC3; };
  if (std::ranges::any_of(text, is_past_latin1)) throw DamagedError("a byte is out of range");
  return decode_latin1(text);
}

Scalar parse_scalar(const ManifestJson& scalar) {
  for (const auto& [type, value] : json_object(scalar)) {
    if (type == "int64") return json_integer(value);
    if (type == "float64") return parse_float64(json_string(value));
    if (type == "string") return json_string(value);
    if (type == "bytes") return parse_bytes(json_string(value));
    if (type == "int64s") {
      std::vector<std::int64_t> values;
      for (const ManifestJson& item : json_array(value)) values.push_back(json_integer(item));
      return values;
    }
  }
  throw DamagedError("a scalar has no known type");
}

Role parse_role(std::string_view name) {
  const auto* found = std::ranges::find(kRoleNames, name);
  return found == kRoleNames.end() ? Role::state : static_cast<Role>(found - kRoleNames.begin());
}

StoredFile parse_stored_file(const std::string& name, const ManifestJson& value) {
  if (!is_plain_file_name(name)) {
    throw DamagedError(fmt::format("{} is not a plain file name", json_quoted(name)));
  }
  return {name, count_member(value, "bytes"), count_member(value, "head_bytes"),
          static_cast<std::uint32_t>(count_member(value, "head_crc32"))};
}

/// `files` is sorted by name.
std::size_t tensor_file_index(const std::vector<StoredFile>& files, const std::string& name) {
  const auto file = std::ranges::lower_bound(files, name, {}, &StoredFile::name);
  if (file == files.end() || file->name != name || !name.ends_with(kTensorSuffix)) {
    throw DamagedError(fmt::format("{} is not a listed tensor file", json_quoted(name)));
  }
  return file - files.begin();
}

void parse_stored_tensor(const std::string& key, const ManifestJson& value, Manifest& manifest) {
  Inventory& inventory = manifest.inventory;
  const std::string& type = json_string(json_member(value, "dtype"));
  const std::optional<DType> dtype = parse_dtype(type);
  if (!dtype) throw DamagedError(fmt::format("the type {} is unknown", json_quoted(type)));
  TensorInfo tensor{key, *dtype, json_shape(json_member(value, "shape")),
                    parse_role(json_string(json_member(value, "role")))};
  stored_size(tensor.dtype, tensor.shape);
  inventory.first_slice.push_back(inventory.slices.size());
  for (const ManifestJson& item : json_array(json_member(value, "slices"))) {
    SliceInfo slice{Shape(tensor.shape.size()), tensor.shape,
                    json_string(json_member(item, "file"))};
    if (item.contains("start")) {
      slice.start = json_shape(json_member(item, "start"));
      slice.shape = json_shape(json_member(item, "shape"));
    }
    inventory.slices.push_back(
        {tensor_file_index(manifest.record.files, slice.file),
         item.contains("name") ? json_string(json_member(item, "name")) : key,
         count_member(item, "offset"), stored_size(tensor.dtype, slice.shape)});
    manifest.record.slice_crcs.push_back(json_count(json_member(item, "crc32")));
    tensor.slices.push_back(std::move(slice));
  }
  if (!slices_tile(tensor)) {
    throw DamagedError(fmt::format("the slices of {} do not tile it", json_quoted(key)));
  }
  inventory.tensors.push_back(std::move(tensor));
}

/// This is what puts every byte under a checksum.
void check_coverage(const Manifest& manifest) {
  const auto& files = manifest.record.files;
  std::vector<std::vector<std::pair<std::uint64_t, std::uint64_t>>> ranges(files.size());
  for (const StoredSlice& stored : manifest.inventory.slices) {
    ranges[stored.file].emplace_back(stored.offset, stored.bytes);
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    ranges[i].emplace_back(files[i].bytes, 0);
    std::sort(ranges[i].begin(), ranges[i].end());
    std::uint64_t end = files[i].head_bytes;
    for (const auto& [offset, bytes] : ranges[i]) {
      if (offset != end || offset + bytes > files[i].bytes) {
        throw DamagedError(fmt::format("the checksums do not cover {} exactly", files[i].name));
      }
      end += bytes;
    }
  }
}

}  // namespace

std::uint64_t Record::file_bytes() const {
  std::uint64_t total = 0;
  for (const StoredFile& file : files) total += file.bytes;
  return total;
}

std::string seal_manifest(std::string_view rest) {
  return fmt::format(R"({{"crc32":"{:08x}",{})", crc32_of(bytes_of(rest)), rest);
}

std::string encode_manifest(const Inventory& inventory, const Record& record) {
  const SaveInfo& save = record.save;
  // The seal opens the object.
  std::string out = fmt::format(
      "\"format\":\"cairnn-checkpoint\",\"version\":{},\n"
      R"("step":{},"metric":{},"better":"{}","ranked":{},"keep_forever":{},"adopted":{})",
      version_for(save.features), save.step, metric_json(save.metric),
      save.better == Better::lower ? "lower" : "higher", save.ranked, save.keep_forever,
      save.adopted);
  if (!save.features.empty()) append_section(out, "features", "[]", save.features, json_quoted);
  append_section(out, "files", "{}", record.files, [](const StoredFile& file) {
    const OrderedJson json = {
        {"bytes", file.bytes}, {"head_bytes", file.head_bytes}, {"head_crc32", file.head_crc}};
    return json_entry(file.name, json.dump());
  });
  append_section(out, "tensors", "{}", inventory.tensors, [&](const TensorInfo& tensor) {
    const std::size_t index = &tensor - inventory.tensors.data();
    return json_entry(tensor.key, tensor_json(inventory, record, index).dump());
  });
  append_section(out, "scalars", "{}", record.scalars,
                 [](const auto& one) { return json_entry(one.first, scalar_json(one.second)); });
  append_section(out, "objects", "[]", inventory.objects, json_quoted);
  append_section(out, "links", "{}", inventory.links,
                 [](const auto& link) { return json_entry(link.first, json_quoted(link.second)); });
  out += "}\n";
  if (kSealBytes + out.size() > kMaxHeaderBytes) {
    throw InputError(fmt::format(
        "the manifest would pass the limit of {} bytes; save large values as tensors, and fewer",
        kMaxHeaderBytes));
  }
  return seal_manifest(out);
}

Manifest parse_manifest(std::string_view text) {
  // The checksum comes first, so that a flipped bit cannot pass for a later version.
  if (text.size() < kSealBytes || seal_manifest(text.substr(kSealBytes)) != text) {
    throw DamagedError("it fails its checksum");
  }
  const ManifestJson root = parse_strict_json(text);
  if (json_string(json_member(root, "format")) != "cairnn-checkpoint") {
    throw DamagedError("it is not a checkpoint's manifest");
  }
  Manifest manifest{.record = {parse_save_info(root)}, .seal = std::string(text, 0, kSealBytes)};
  for (const auto& [name, value] : json_object(json_member(root, "files"))) {
    manifest.record.files.push_back(parse_stored_file(name, value));
  }
  const auto& tensors = json_object(json_member(root, "tensors"));
  if (tensors.size() > kMaxTensors) throw DamagedError("it lists too many tensors");
  for (const auto& [key, value] : tensors) parse_stored_tensor(key, value, manifest);
  for (const auto& [key, value] : json_object(json_member(root, "scalars"))) {
    manifest.record.scalars.emplace(key, parse_scalar(value));
  }
  for (const ManifestJson& path : json_array(json_member(root, "objects"))) {
    manifest.inventory.objects.push_back(json_string(path));
  }
  for (const auto& [path, target] : json_object(json_member(root, "links"))) {
    manifest.inventory.links.emplace(path, json_string(target));
  }
  check_coverage(manifest);
  manifest.bytes = text.size() + manifest.record.file_bytes();
  return manifest;
}

}  // namespace cairnn::ckpt
