// A PyTorch distributed checkpoint: ".metadata" says where each chunk of each tensor, and each
// other value, lies in the ranks' ".distcp" files. Each such range is a torch.save archive of its
// own, which is opened when it is needed. Every byte of those files is in a range, or is left out.

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/names.h"
#include "base/slices.h"
#include "foreign/formats.h"
#include "foreign/pytorch/dcp_metadata.h"
#include "foreign/pytorch/torch_leaves.h"
#include "format/safetensors.h"

namespace cairnn::ckpt {
namespace {

class DcpSource final : public Source {
 public:
  DcpSource(FileSystem& files, const Path& metadata_path) {
    const Bytes file = open_metadata(files, metadata_path);
    metadata_ = naming_file(metadata_path, [&] { return parse_dcp_metadata(file); });
    contents_.path = parent_of(metadata_path);
    contents_.format = "torch";
    contents_.bytes = file.size();
    contents_.files = {metadata_path.filename()};
    contents_.left_out = std::move(metadata_.left_out);
    naming_file(metadata_path, [&] {
      open_files(files);
      Allowance unfolded = unfolding_allowance(contents_.bytes);
      for (const DcpItem& item : metadata_.items) {
        item.is_tensor ? add_tensor(item) : add_value(item);
        unfolded.spend(checked_bytes(item.type.bytes, item.shape));
      }
    });
    for (auto& [key, entry] : entries_) {
      entry.info.key = key;
      contents_.tensors.push_back(std::move(entry.info));
      places_.push_back(entry.place);
    }
    entries_.clear();
    contents_.step = saved_step(contents_.scalars, contents_.path);
  }

  const Contents& contents() const override { return contents_; }

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    const auto [item, index] = places_[tensor];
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

  struct Entry {
    TensorInfo info;
    Place place;
  };

  static Bytes open_metadata(FileSystem& files, const Path& path) {
    const Path folder = parent_of(path);
    if (kind_of(files, path) == FileSystem::Kind::absent) {
      if (kind_of(files, folder / "__0.metadata") == FileSystem::Kind::file) {
        throw InputError(fmt::format("{} has metadata for each rank, which is not read; {}",
                                     folder.string(), kDcpAdvice));
      }
      throw DamagedError(fmt::format(
          "{} is missing, so the save did not finish, or a copy skipped hidden files; copy the "
          "whole folder again, or use another checkpoint",
          path.string()));
    }
    Bytes file(std::make_shared<InputFile>(files, path));
    if (!pickle::looks_like_pickle(file)) refuse_unreadable(file, path);
    return file;
  }

  void open_files(FileSystem& files) {
    std::vector<DcpRange>& ranges = metadata_.ranges;
    std::ranges::sort(ranges, {},
                      [](const DcpRange& one) { return std::tie(one.file, one.offset); });
    for (auto first = ranges.begin(); first != ranges.end();) {
      const auto end = std::find_if(first, ranges.end(),
                                    [&](const DcpRange& one) { return one.file != first->file; });
      open_file(files, {first, end});
      first = end;
    }
    ranges = {};
  }

  /// `ranges` are all of one file's, in order.
  void open_file(FileSystem& files, std::span<const DcpRange> ranges) {
    const std::string& name = ranges.front().file;
    const Path path = contents_.path / name;
    const Bytes file(std::make_shared<InputFile>(files, path));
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

  /// Returns its key.
  std::string add_entry(TensorInfo info, Place place) {
    require_at_most(entries_.size() + 1, kMaxTensors, "tensors");
    std::string key = unused_key(entries_, info.key, clashes_);
    entries_.emplace(key, Entry{std::move(info), place});
    return key;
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

  Contents contents_;
  DcpMetadata metadata_;
  std::map<std::string, Bytes> files_;
  std::map<std::string, Entry> entries_;  ///< until they are all known
  std::vector<Place> places_;             ///< in the order of contents_.tensors
  std::uint64_t clashes_ = 0;
  Allowance described_ = description_allowance(kMaxHeaderBytes);
};

}  // namespace

std::unique_ptr<Source> open_distributed_checkpoint(FileSystem& files, const Path& metadata) {
  return std::make_unique<DcpSource>(files, metadata);
}

}  // namespace cairnn::ckpt
