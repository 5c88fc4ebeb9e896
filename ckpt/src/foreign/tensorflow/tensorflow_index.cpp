#include "foreign/tensorflow/tensorflow_index.h"

#include <functional>
#include <protozero/pbf_reader.hpp>

#include "base/text.h"
#include "foreign/tensorflow/leveldb_table.h"

namespace cairnn::ckpt {
namespace {

using protozero::pbf_reader;
// Matching the wire type along with the number makes a field of another type an unknown one.
using Wire = protozero::pbf_wire_type;

constexpr int kBundleVersion = 1;
constexpr std::size_t kMaxBundleShards = 99'999;  ///< their names have five digits
constexpr std::int32_t kVariantType = 21;
constexpr std::int64_t kWholeAxis = -1;

struct Extent {
  std::int64_t start = 0;
  std::int64_t length = kWholeAxis;
};

/// A BundleEntryProto.
struct IndexEntry {
  std::int32_t type = 0;
  BundleSlice stored;
  std::vector<std::vector<Extent>> slices;
};

/// Quantized types are their integers.
DType tensorflow_dtype(std::int32_t type) {
  static const std::map<std::int32_t, DType> kTypes = {
      {1, DType::f32},      {2, DType::f64},          {3, DType::i32},
      {4, DType::u8},       {5, DType::i16},          {6, DType::i8},
      {7, DType::string},   {8, DType::c64},          {9, DType::i64},
      {10, DType::boolean}, {11, DType::i8},          {12, DType::u8},
      {13, DType::i32},     {14, DType::bf16},        {15, DType::i16},
      {16, DType::u16},     {17, DType::u16},         {19, DType::f16},
      {22, DType::u32},     {23, DType::u64},         {24, DType::f8_e5m2},
      {25, DType::f8_e4m3}, {26, DType::f8_e4m3fnuz}, {28, DType::f8_e5m2fnuz}};
  const auto found = kTypes.find(type);
  return found == kTypes.end() ? DType::opaque : found->second;
}

/// Of those that tensorflow_dtype makes opaque.
std::string opaque_type_name(std::int32_t type) {
  static const std::map<std::int32_t, std::string> kNames = {
      {18, "complex128"}, {20, "resources"}, {21, "variants"}, {29, "int4"}, {30, "uint4"}};
  const auto found = kNames.find(type);
  return found == kNames.end() ? "TensorFlow's type " + std::to_string(type) : found->second;
}

/// The last value of a numeric field, or `absent`.
std::int64_t number_in(pbf_reader message, std::uint32_t tag, std::int64_t absent = 0) {
  while (message.next(tag, Wire::varint)) absent = message.get_int64();
  return absent;
}

std::vector<pbf_reader> messages_in(pbf_reader message, std::uint32_t tag) {
  std::vector<pbf_reader> found;
  while (message.next(tag, Wire::length_delimited)) {
    found.push_back(message.get_message());
    require_at_most(found.size(), kMaxRank, "axes in a tensor");
  }
  return found;
}

IndexEntry parse_index_entry(const std::string& value) {
  const pbf_reader message(value);
  IndexEntry entry{static_cast<std::int32_t>(number_in(message, 1))};
  for (pbf_reader rest = message; rest.next(2, Wire::length_delimited);) {
    entry.stored.shape.clear();
    for (const pbf_reader& axis : messages_in(rest.get_message(), 2)) {
      entry.stored.shape.push_back(number_in(axis, 1));
    }
  }
  entry.stored.shard = number_in(message, 3);
  entry.stored.offset = number_in(message, 4);
  entry.stored.bytes = number_in(message, 5);
  for (pbf_reader rest = message; rest.next(6, Wire::fixed32);) {
    entry.stored.masked_crc = rest.get_fixed32();
  }
  for (pbf_reader rest = message; rest.next(7, Wire::length_delimited);) {
    require_at_most(entry.slices.size() + 1, kMaxSlices, "slices of a tensor");
    entry.slices.emplace_back();
    for (const pbf_reader& axis : messages_in(rest.get_message(), 1)) {
      entry.slices.back().push_back({number_in(axis, 1), number_in(axis, 2, kWholeAxis)});
    }
  }
  return entry;
}

void parse_bundle_header(const std::string& value, BundleIndex& index) {
  const pbf_reader header(value);
  index.shards = number_in(header, 1);
  require_at_most(index.shards, kMaxBundleShards, "shards");
  index.big_endian = number_in(header, 2) != 0;
  for (const pbf_reader& version : messages_in(header, 3)) {
    if (number_in(version, 2) <= kBundleVersion) continue;
    throw Unsupported(
        "is a bundle of a later version; load it with TensorFlow and save its tensors as "
        "safetensors");
  }
}

/// n bytes hold 7n - 1 bits and a sign, behind n one bits.
void append_ordered_signed(std::string& key, std::int64_t value) {
  const auto magnitude = static_cast<std::uint64_t>(value < 0 ? ~value : value);
  int width = 1;
  while (width < 10 && magnitude >> (7 * width - 1) != 0) ++width;
  const unsigned marks = 0xFFFF0000U >> width;
  for (int i = 0; i < width; ++i) {
    const unsigned mark = i < 2 ? marks >> (8 - 8 * i) : 0;
    key += static_cast<char>((value >> std::min(8 * (width - 1 - i), 63)) ^ mark);
  }
}

/// The key of a slice's own entry, in TensorFlow's order-preserving code.
std::string slice_entry_key(const std::string& name, const std::vector<Extent>& extents) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xFF') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
  if (!extents.empty()) key += '\1';
  key += static_cast<char>(extents.size());
  for (const Extent& extent : extents) {
    append_ordered_signed(key, extent.start);
    append_ordered_signed(key, extent.length);
  }
  return key;
}

class IndexBuilder {
 public:
  BundleIndex run(const Bytes& file) && {
    read_table(file, std::bind_front(&IndexBuilder::add, this));
    require(entries_ > 0, "the index has no header");
    if (!slices_.empty()) {
      index_.left_out.push_back(
          {"(slices)", std::to_string(slices_.size()) + " slices that belong to no tensor"});
    }
    return std::move(index_);
  }

 private:
  void add(const std::string& key, std::string value) {
    require_at_most(++entries_, kMaxTensors, "tensors");
    described_.spend(2 * key.size());
    require(key.empty() == (entries_ == 1), "the index has no header");
    if (key.empty()) {
      parse_bundle_header(value, index_);
    } else if (key[0] == '\0') {
      slices_.emplace(key, std::move(value));  // these sort before every tensor's name
    } else {
      const bool is_new = index_.tensors.emplace(valid_utf8(key), tensor(key, value)).second;
      require(is_new, "two tensors have one name");
    }
  }

  BundleTensor tensor(const std::string& name, const std::string& value) {
    IndexEntry entry = parse_index_entry(value);
    BundleTensor result{tensorflow_dtype(entry.type), entry.type == kVariantType,
                        entry.stored.shape};
    const int element_bytes = dtype_bits(result.dtype) / 8;
    checked_bytes(std::max(element_bytes, 1), result.shape);
    entry.stored.start.resize(result.shape.size());
    if (entry.slices.empty()) result.slices.push_back(entry.stored);
    for (const std::vector<Extent>& extents : entry.slices) {
      result.slices.push_back(slice(name, entry, extents));
    }
    if (result.dtype == DType::opaque) {
      index_.left_out.push_back(
          {valid_utf8(name), "unsupported: a tensor of " + opaque_type_name(entry.type)});
    }
    for (const BundleSlice& stored : result.slices) {
      described_.spend(3 * sizeof(std::int64_t) * stored.shape.size());
      require(stored.shard < index_.shards, "a tensor is in a shard that the bundle lacks");
      require(element_bytes == 0 || stored.bytes == checked_bytes(element_bytes, stored.shape),
              "a tensor's size does not fit its shape");
    }
    return result;
  }

  BundleSlice slice(const std::string& name, const IndexEntry& whole,
                    const std::vector<Extent>& extents) {
    require(extents.size() == whole.stored.shape.size(), "a slice has the wrong number of axes");
    const auto stored = slices_.extract(slice_entry_key(name, extents));
    require(!stored.empty(), "a slice of a partitioned tensor is missing");
    IndexEntry part = parse_index_entry(stored.mapped());
    Shape shape = whole.stored.shape;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      part.stored.start.push_back(extents[axis].start);
      if (extents[axis].length != kWholeAxis) shape[axis] = extents[axis].length;
    }
    require(part.type == whole.type && part.stored.shape == shape,
            "a slice differs from its tensor's description of it");
    return part.stored;
  }

  BundleIndex index_;
  std::map<std::string, std::string> slices_;
  std::size_t entries_ = 0;
  Budget described_ = description_budget(2 * kMaxHeaderBytes);
};

}  // namespace

BundleIndex parse_bundle_index(const Bytes& file) {
  try {
    return IndexBuilder().run(file);
  } catch (const protozero::exception&) {
    throw Malformed("an entry of the index is malformed");
  }
}

}  // namespace cairnn::ckpt
