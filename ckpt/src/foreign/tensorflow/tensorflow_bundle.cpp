// A TensorFlow checkpoint: "<prefix>.index" says where each tensor lies in the shards
// "<prefix>.data-*". Every byte of those is under a slice's checksum, is padding, or is left out.

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/slices.h"
#include "foreign/formats.h"
#include "foreign/tensorflow/leveldb_table.h"
#include "foreign/tensorflow/tensorflow_index.h"

namespace cairnn::ckpt {
namespace {

void add_to_crc(Crc32c& crc, const Bytes& bytes) {
  bytes.stream([&](std::span<const std::byte> piece) { crc.add(piece); });
}

/// Lengths are stored as varints, but checksummed as fixed-width numbers.
Crc32c checksum_of_elements(const Bytes& stored, BundleLayout layout, std::uint64_t elements) {
  Crc32c crc;
  Cursor cursor(stored);
  for (std::uint64_t i = 0; i < elements; ++i) {
    const std::uint64_t length = cursor.varint();
    const bool narrow = layout == BundleLayout::strings && length <= UINT32_MAX;
    crc.add(std::as_bytes(std::span(&length, 1)).first(narrow ? 4 : 8));
    if (layout == BundleLayout::variants) {
      add_to_crc(crc, cursor.take(length));
      add_to_crc(crc, cursor.take(4));
    }
  }
  add_to_crc(crc, cursor.take(stored.size() - cursor.position()));
  return crc;
}

class BundleSource final : public Source {
 public:
  BundleSource(FileSystem& files, const Path& prefix) {
    const Path index_path = prefix.string() + ".index";
    const Bytes index_file = open_part(files, index_path);
    refuse_unreadable(index_file, index_path);
    BundleIndex index = naming_file(index_path, [&] { return parse_bundle_index(index_file); });
    if (index.big_endian) {
      throw InputError(fmt::format(
          "{} was saved on a big-endian machine; load it with TensorFlow here and save it again",
          index_path.string()));
    }
    contents_.path = prefix;
    contents_.format = "tensorflow";
    contents_.left_out = std::move(index.left_out);
    for (std::size_t i = 0; i < index.shards; ++i) {
      const Path path = fmt::format("{}.data-{:05}-of-{:05}", prefix.string(), i, index.shards);
      shards_.push_back({path, open_part(files, path)});
    }
    for (auto& [key, tensor] : index.tensors) {
      contents_.tensors.push_back(describe(key, tensor));
      if (!slices_tile(contents_.tensors.back())) {
        throw_damaged(index_path, fmt::format("the slices of '{}' do not make up the tensor", key));
      }
      tensors_.push_back(std::move(tensor));
    }
    account_for_shards();
    if (const Path graph = prefix.string() + ".meta"; is_file(files, graph)) {
      contents_.left_out.push_back(
          {graph.filename(), "TensorFlow's graph, with constants such as an LSTM's forget bias",
           false});
    }
    contents_.step = find_step();
  }

  void read(std::size_t index, std::size_t slice, const Sink& sink) override {
    const BundleTensor& tensor = tensors_[index];
    const BundleSlice& stored = tensor.slices[slice];
    const Shard& shard = shards_[stored.shard];
    const Bytes data = shard.bytes.part(stored.offset, stored.bytes);
    Crc32c crc;
    data.stream([&](std::span<const std::byte> bytes) {
      crc.add(bytes);
      sink(bytes);
    });
    if (tensor.layout != BundleLayout::plain) {
      crc = naming_file(shard.path, [&] {
        return checksum_of_elements(data, tensor.layout, checked_bytes(1, stored.shape));
      });
    }
    if (crc.masked() != stored.masked_crc) {
      throw_damaged(shard.path,
                    fmt::format("'{}' fails its checksum", contents_.tensors[index].key));
    }
  }

 private:
  struct Shard {
    Path path;
    Bytes bytes;
  };

  Bytes open_part(FileSystem& files, const Path& path) {
    Bytes bytes = open_file(files, path);
    refuse_placeholder(bytes, path);
    contents_.files.push_back(path.filename());
    contents_.bytes += bytes.size();
    return bytes;
  }

  TensorInfo describe(const std::string& key, const BundleTensor& tensor) const {
    TensorInfo info{.key = key, .dtype = tensor.dtype, .shape = tensor.shape};
    for (const BundleSlice& stored : tensor.slices) {
      const Shard& shard = shards_[stored.shard];
      naming_file(shard.path, [&] { return shard.bytes.part(stored.offset, stored.bytes); });
      info.slices.push_back({stored.start, stored.shape, shard.path.filename().string()});
    }
    return info;
  }

  /// Lists the shards that have more in them than the tensors and the zeros that may align those.
  void account_for_shards() {
    std::vector<std::vector<std::pair<std::uint64_t, std::uint64_t>>> used(shards_.size());
    for (const BundleTensor& tensor : tensors_) {
      for (const BundleSlice& stored : tensor.slices) {
        used[stored.shard].emplace_back(stored.offset, stored.offset + stored.bytes);
      }
    }
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      const Bytes& shard = shards_[i].bytes;
      used[i].emplace_back(shard.size(), shard.size());
      std::ranges::sort(used[i]);
      std::uint64_t reached = 0, unused = 0;
      for (const auto& [begin, end] : used[i]) {
        const std::uint64_t gap = std::max(begin, reached) - reached;
        const bool aligns = gap < kPageBytes && shard.text(reached, gap) == std::string(gap, '\0');
        if (!aligns) unused += gap;
        reached = std::max(reached, end);
      }
      if (unused == 0) continue;
      contents_.left_out.push_back(
          {shards_[i].path.filename(),
           fmt::format("{} bytes that the index does not describe", unused)});
    }
  }

  std::optional<std::int64_t> find_step() {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const TensorInfo& info = contents_.tensors[i];
      const bool counts =
          info.dtype == DType::f32 || info.dtype == DType::i32 || info.dtype == DType::i64;
      if (info.key != "global_step" || !info.shape.empty() || !counts) continue;
      const double step = read_number(i);
      if (step >= 0 && step < 1e18) return static_cast<std::int64_t>(step);
    }
    return step_in_name(contents_.path);
  }

  std::vector<Shard> shards_;
  std::vector<BundleTensor> tensors_;
};

}  // namespace

std::unique_ptr<Source> open_tensorflow_bundle(FileSystem& files, const Path& prefix) {
  return std::make_unique<BundleSource>(files, prefix);
}

}  // namespace cairnn::ckpt
