// Reads one of our own checkpoints. Invariant: no read succeeds unless its bytes match the
// checksums of the one manifest that was loaded, so files of two saves never mix.

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <tuple>
#include <utility>

#include "base/names.h"
#include "base/text.h"
#include "files/checksums.h"
#include "foreign/folders/unread_files.h"
#include "read/catalog.h"

namespace cairnn::ckpt {
namespace {

class NativeSource final : public Source {
 public:
  NativeSource(FileSystem& files, const Path& folder, Manifest&& manifest) {
    auto& [inventory, record, seal, bytes] = manifest;
    contents_ = {.path = folder,
                 .format = "cairnn",
                 .step = record.save.step,
                 .metric = record.save.metric,
                 .features = record.save.features,
                 .bytes = bytes,
                 .tensors = std::move(inventory.tensors),
                 .scalars = std::move(record.scalars),
                 .objects = std::move(inventory.objects),
                 .links = std::move(inventory.links)};
    first_slice_ = std::move(inventory.first_slice);
    slices_ = std::move(inventory.slices);
    crcs_ = std::move(record.slice_crcs);
    slice_checked_.resize(slices_.size());
    for (const StoredFile& stored : record.files) {
      files_.push_back(open_part(files, stored));
      if (!stored.name.ends_with(kTensorSuffix)) contents_.side_files.push_back(stored.name);
    }
    list_strays(files);
    for (std::size_t i = 0; i < slices_.size(); ++i) files_[slices_[i].file].slices.push_back(i);
  }

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    const std::size_t index = readable_slice(tensor, slice);
    const StoredSlice& stored = slices_[index];
    slice_checked_[index] =
        stream_part(files_[stored.file], stored.offset, stored.bytes, sink) == crcs_[index];
    if (!slice_checked_[index]) throw damage_in(index);
  }

  void read_slices(std::span<const SliceRead> reads) override {
    std::vector<Wanted> wanted;
    wanted.reserve(reads.size());
    for (const SliceRead& one : reads) {
      wanted.push_back({readable_slice(one.tensor, one.slice), one.out});
    }
    read_together(std::move(wanted));
  }

  void verify(ReplicaLoss replica_loss) override {
    for (Part& part : files_) {
      if (!part.is_replica || replica_loss == ReplicaLoss::damages) check_whole(part);
    }
  }

  void verify_slice(std::size_t tensor, std::size_t slice) override {
    read_together({{readable_slice(tensor, slice)}});
  }

  std::string side_file(const std::string& name) override {
    std::string text;
    read_head(*std::ranges::find(files_, name, [](const Part& part) { return part.stored.name; }),
              [&](auto bytes) {
                text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
              });
    return text;
  }

  bool lacks_a_file() const {
    return std::ranges::any_of(files_, [](const Part& part) { return !part.file; });
  }

 private:
  struct Part {
    StoredFile stored;
    std::string path;
    bool is_replica = false;
    std::optional<Bytes> file;
    std::string damage;  ///< why there is no `file`
    std::vector<std::size_t> slices;
    bool head_checked = false;
    bool all_checked = false;
  };

  struct Wanted {
    std::size_t index;
    std::byte* out = nullptr;
  };

  void list_strays(FileSystem& files) {
    std::set<std::string> listed{std::string(kManifestName)};
    for (const Part& part : files_) listed.insert(part.stored.name);
    try {
      contents_.left_out =
          unread_files(files, contents_.path, listed, "the manifest does not list it");
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      contents_.left_out = {{".", "the folder cannot be listed, so it may have other files"}};
    }
  }

  Part open_part(FileSystem& files, const StoredFile& stored) const {
    Part part{stored, contents_.path / stored.name,
              stored.name.ends_with(kTensorSuffix) && replica_of(stored.name)};
    try {
      Bytes file = open_file(files, part.path);
      if (file.size() != stored.bytes) {
        throw DamagedError(
            fmt::format("{} has {} bytes instead of {}", part.path, file.size(), stored.bytes));
      }
      part.file = std::move(file);
    } catch (const DamagedError& error) {
      if (!part.is_replica) throw;
      part.damage = error.what();
    }
    return part;
  }

  /// Returns the checksum of the bytes.
  static std::uint32_t stream_part(const Part& part, std::uint64_t offset, std::uint64_t bytes,
                                   const Sink& sink) {
    if (!part.file) throw DamagedError(part.damage);
    std::uint32_t crc = 0;
    part.file->part(offset, bytes).stream([&](std::span<const std::byte> piece) {
      crc = crc32_of(piece, crc);
      if (sink) sink(piece);
    });
    return crc;
  }

  static void read_head(Part& part, const Sink& sink) {
    if (stream_part(part, 0, part.stored.head_bytes, sink) != part.stored.head_crc) {
      throw DamagedError(part.path + " fails its checksum");
    }
    part.head_checked = true;
  }

  DamagedError damage_in(std::size_t index) const {
    const StoredSlice& slice = slices_[index];
    return DamagedError(fmt::format("{} fails its checksum in {}", files_[slice.file].path,
                                    json_quoted(slice.name)));
  }

  /// The heads of the slices' files must have been checked. What is copied is checked again, since
  /// the system may have fetched it anew.
  void read_together(std::vector<Wanted> wanted) {
    std::erase_if(wanted, [&](const Wanted& one) { return !one.out && slice_checked_[one.index]; });
    if (wanted.empty()) return;
    std::ranges::sort(wanted, {}, [&](const Wanted& one) {
      return std::tuple(slices_[one.index].file, slices_[one.index].offset);
    });
    std::vector<FileRange> ranges;
    ranges.reserve(wanted.size());
    for (const auto& [index, out] : wanted) {
      const StoredSlice& slice = slices_[index];
      ranges.push_back({&files_[slice.file].file.value(), slice.offset, slice.bytes, out});
    }
    const std::vector<std::uint32_t> crcs = read_with_checksums(ranges);
    const Wanted* damaged = nullptr;
    for (std::size_t i = wanted.size(); i-- > 0;) {
      slice_checked_[wanted[i].index] = crcs[i] == crcs_[wanted[i].index];
      if (!slice_checked_[wanted[i].index]) damaged = &wanted[i];
    }
    if (damaged != nullptr) throw damage_in(damaged->index);
  }

  void check_whole(Part& part) {
    if (part.all_checked) return;
    if (!part.head_checked) read_head(part, {});
    std::vector<Wanted> wanted;
    wanted.reserve(part.slices.size());
    for (const std::size_t index : part.slices) wanted.push_back({index});
    read_together(std::move(wanted));
    part.all_checked = true;
  }

  /// Checks what a slice depends on. A replica's state is restored whole or not at all.
  std::size_t readable_slice(std::size_t tensor, std::size_t slice) {
    const std::size_t index = first_slice_.at(tensor) + slice;
    Part& part = files_[slices_.at(index).file];
    if (part.is_replica) check_whole(part);
    if (!part.head_checked) read_head(part, {});
    return index;
  }

  std::vector<Part> files_;
  std::vector<std::size_t> first_slice_;
  std::vector<StoredSlice> slices_;
  std::vector<std::uint32_t> crcs_;
  std::vector<bool> slice_checked_;
};

}  // namespace

std::unique_ptr<Source> open_native(FileSystem& files, const Path& folder) {
  // A writer may prune or replace the folder between two of our opens, which is not damage. Then
  // the manifest is no longer the one that we read or, if the new one is equal, the loss does not
  // show again and again.
  return retry_beside_writer([&](bool is_last) -> std::unique_ptr<Source> {
    const auto current_seal = [&] {
      return start_of_file(files, folder / kManifestName, kSealBytes);
    };
    for (;;) {
      Manifest manifest = load_manifest(files, folder);
      const std::string seal = manifest.seal;
      try {
        auto source = std::make_unique<NativeSource>(files, folder, std::move(manifest));
        const std::string now = current_seal();
        if (now == seal) return is_last || !source->lacks_a_file() ? std::move(source) : nullptr;
        if (!now.empty()) continue;
        // The folder has gone, so only the checksums can tell whether the files are of one save.
        source->verify(ReplicaLoss::damages);
        return source;
      } catch (const DamagedError&) {
        if (current_seal() != seal) continue;
        if (is_last) throw;
        return nullptr;
      }
    }
  });
}

}  // namespace cairnn::ckpt
