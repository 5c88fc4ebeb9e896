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

/// Lengths are stored as varints, but checksummed as fixed-width numbers.
std::uint32_t checksum_of_elements(const Bytes& stored, bool are_variants, std::uint64_t elements) {
  std::uint32_t crc = 0;
  const Sink add = [&](std::span<const std::byte> piece) { crc = crc32c_of(piece, crc); };
  Cursor cursor(stored);
  for (std::uint64_t i = 0; i < elements; ++i) {
    const std::uint64_t length = cursor.varint();
    const bool narrow = !are_variants && length <= UINT32_MAX;
    add(std::as_bytes(std::span(&length, 1)).first(narrow ? 4 : 8));
    if (are_variants) {
      cursor.take(length).stream(add);
      cursor.take(4).stream(add);
    }
  }
  cursor.take(stored.size() - cursor.position()).stream(add);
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
    for (auto& [key, tensor] : index.tensors) add_tensor(key, std::move(tensor), index_path);
    for (Shard& shard : shards_) account_for(shard);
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
    std::uint32_t crc = 0;
    data.stream([&](std::span<const std::byte> bytes) {
      crc = crc32c_of(bytes, crc);
      sink(bytes);
    });
    if (tensor.dtype == DType::string || tensor.has_variants) {
      crc = naming_file(shard.path, [&] {
        return checksum_of_elements(data, tensor.has_variants, checked_bytes(1, stored.shape));
      });
    }
    if (masked(crc) != stored.masked_crc) {
      throw_damaged(shard.path,
                    fmt::format("'{}' fails its checksum", contents_.tensors[index].key));
    }
  }

 private:
  struct Shard {
    Path path;
    Bytes bytes;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> used;  ///< by slices: begins and ends
  };

  Bytes open_part(FileSystem& files, const Path& path) {
    Bytes bytes = open_file(files, path);
    refuse_placeholder(bytes, path);
    contents_.files.push_back(path.filename());
    contents_.bytes += bytes.size();
    return bytes;
  }

  void add_tensor(const std::string& key, BundleTensor tensor, const Path& index_path) {
    TensorInfo info{.key = key, .dtype = tensor.dtype, .shape = tensor.shape};
    for (const BundleSlice& stored : tensor.slices) {
      Shard& shard = shards_[stored.shard];
      naming_file(shard.path, [&] { return shard.bytes.part(stored.offset, stored.bytes); });
      shard.used.emplace_back(stored.offset, stored.offset + stored.bytes);
      info.slices.push_back({stored.start, stored.shape, shard.path.filename().string()});
    }
    if (!slices_tile(info)) {
      throw_damaged(index_path, fmt::format("the slices of '{}' do not make up the tensor", key));
    }
    contents_.tensors.push_back(std::move(info));
    tensors_.push_back(std::move(tensor));
  }

  /// Lists a shard that has more in it than the tensors and the zeros that may align those.
  void account_for(Shard& shard) {
    shard.used.emplace_back(shard.bytes.size(), shard.bytes.size());
    std::ranges::sort(shard.used);
    std::uint64_t reached = 0, unused = 0;
    for (const auto& [begin, end] : shard.used) {
      const std::uint64_t gap = std::max(begin, reached) - reached;
      const bool aligns =
          gap < kPageBytes && shard.bytes.text(reached, gap) == std::string(gap, '\0');
      if (!aligns) unused += gap;
      reached = std::max(reached, end);
    }
    if (unused == 0) return;
    contents_.left_out.push_back(
        {shard.path.filename(), fmt::format("{} bytes that the index does not describe", unused)});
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
