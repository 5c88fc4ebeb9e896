#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>

#include "base/names.h"
#include "base/slices.h"
#include "format/manifest.h"
#include "format/strict_json.h"

namespace cairnn::ckpt {
namespace {

using ManifestJson = nlohmann::json;

bool parse_flag(const ManifestJson& root, const char* name) {
  const ManifestJson& value = json_member(root, name);
  if (!value.is_boolean()) throw DamagedError(fmt::format("\"{}\" is not true or false", name));
  return value.get<bool>();
}

std::optional<double> parse_metric(const ManifestJson& value) {
  if (value.is_null()) return std::nullopt;
  if (value.is_number()) return value.get<double>();
  const std::string& text = json_string(value);
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  throw DamagedError("the metric is not a number");
}

Standing parse_standing(const ManifestJson& root) {
  return {json_count(json_member(root, "step")),
          parse_metric(json_member(root, "metric")),
          json_string(json_member(root, "better")) == "higher" ? Better::higher : Better::lower,
          parse_flag(root, "ranked"),
          parse_flag(root, "keep_forever"),
          parse_flag(root, "adopted")};
}

double parse_float64(const std::string& hex) {
  std::uint64_t bits = 0;
  const char* end = hex.data() + hex.size();
  if (hex.size() != 16 || std::from_chars(hex.data(), end, bits, 16).ptr != end) {
    throw DamagedError("a float64 is not 16 hexadecimal digits");
  }
  return std::bit_cast<double>(bits);
}

std::string utf8_to_bytes(const std::string& text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<unsigned char>(text[i]);
    if (lead > 0xC3) throw DamagedError("a byte is out of range");
    bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text.at(++i) & 0x3F));
  }
  return bytes;
}

Scalar parse_scalar(const ManifestJson& scalar) {
  for (const auto& [type, value] : json_object(scalar)) {
    if (type == "int64") return json_integer(value);
    if (type == "float64") return parse_float64(json_string(value));
    if (type == "string") return json_string(value);
    if (type == "bytes") return utf8_to_bytes(json_string(value));
    if (type == "int64s") {
      std::vector<std::int64_t> values;
      for (const ManifestJson& item : json_array(value)) values.push_back(json_integer(item));
      return values;
    }
  }
  throw DamagedError("a scalar has no known type");
}

Role parse_role(const std::string& name) {
  for (const Role role : {Role::weight, Role::average, Role::slot}) {
    if (name == role_name(role)) return role;
  }
  return Role::state;
}

StoredFile parse_stored_file(const std::string& name, const ManifestJson& value) {
  if (!is_plain_file_name(name)) {
    throw DamagedError(fmt::format("{} is not a plain file name", json_quoted(name)));
  }
  return {name, static_cast<std::uint64_t>(json_count(json_member(value, "bytes"))),
          static_cast<std::uint64_t>(json_count(json_member(value, "head_bytes"))),
          static_cast<std::uint32_t>(json_count(json_member(value, "head_crc32")))};
}

/// `files` is sorted by name.
std::size_t tensor_file_index(const std::vector<StoredFile>& files, const std::string& name) {
  const auto file = std::lower_bound(files.begin(), files.end(), name,
                                     [](const auto& a, const auto& b) { return a.name < b; });
  if (file == files.end() || file->name != name || !name.ends_with(kTensorSuffix)) {
    throw DamagedError(fmt::format("{} is not a listed tensor file", json_quoted(name)));
  }
  return file - files.begin();
}

void parse_stored_tensor(const std::string& key, const ManifestJson& value, Manifest& manifest) {
  Inventory& inventory = manifest.inventory;
  TensorInfo tensor{key, json_dtype(json_member(value, "dtype")),
                    json_shape(json_member(value, "shape")),
                    parse_role(json_string(json_member(value, "role")))};
  stored_size(tensor.dtype, tensor.shape);
  inventory.first_piece.push_back(inventory.pieces.size());
  for (const ManifestJson& item : json_array(json_member(value, "slices"))) {
    SliceInfo slice{Shape(tensor.shape.size()), tensor.shape,
                    json_string(json_member(item, "file"))};
    if (item.contains("start")) {
      slice.start = json_shape(json_member(item, "start"));
      slice.shape = json_shape(json_member(item, "shape"));
    }
    inventory.pieces.push_back(
        {tensor_file_index(manifest.record.files, slice.file),
         item.contains("name") ? json_string(json_member(item, "name")) : key,
         static_cast<std::uint64_t>(json_count(json_member(item, "offset"))),
         stored_size(tensor.dtype, slice.shape)});
    manifest.record.piece_crcs.push_back(json_count(json_member(item, "crc32")));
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
  for (const Piece& piece : manifest.inventory.pieces) {
    ranges[piece.file].emplace_back(piece.offset, piece.bytes);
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

Manifest parse_manifest(std::string_view text) {
  // The checksum comes first, so that a flipped bit cannot pass for a later version.
  if (text.size() < kSealBytes || seal_manifest(text.substr(kSealBytes)) != text) {
    throw DamagedError("it fails its checksum");
  }
  const ManifestJson root = parse_strict_json(text);
  if (json_string(json_member(root, "format")) != "cairnn-checkpoint") {
    throw DamagedError("it is not a checkpoint's manifest");
  }
  if (const std::int64_t version = json_count(json_member(root, "version")); version != 1) {
    throw InputError(fmt::format(
        "it has format version {}, and this release reads version 1; use a later release",
        version));
  }
  Manifest manifest;
  manifest.record.standing = parse_standing(root);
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
  return manifest;
}

}  // namespace cairnn::ckpt
