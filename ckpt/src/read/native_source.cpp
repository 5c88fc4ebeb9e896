#include "read/native.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <utility>

#include "base/names.h"
#include "foreign/folders/unread_files.h"

namespace cairnn::ckpt {
namespace {

/// Empty if there is no such file.
std::string start_of_file(FileSystem& files, const Path& path, std::uint64_t bytes) {
  if (kind_of(files, path) != FileSystem::Kind::file) return {};
  try {
    const InputFile file(files, path);
    return file.read_string(0, std::min(bytes, file.size()));
  } catch (const DamagedError&) {
    return {};
  }
}

bool has_mark(FileSystem& files, const Path& path, std::string_view mark) {
  constexpr std::uint64_t kMarkWithin = 64;
  return start_of_file(files, path, kMarkWithin).find(mark) != std::string::npos;
}

std::string read_manifest_text(FileSystem& files, const Path& folder) {
  for (int look = 1;; ++look) {
    try {
      if (auto text = read_small_file(files, folder / kManifestName)) return std::move(*text);
      throw DamagedError("it is missing");
    } catch (const DamagedError&) {
      if (kind_of(files, folder) == FileSystem::Kind::absent) {
        throw CheckpointNotFound(folder.string() + " has just been removed");
      }
      if (look == kLooks) throw;
    }
  }
}

class NativeSource final : public Source {
 public:
  NativeSource(FileSystem& files, const Path& folder, LoadedManifest&& loaded) {
    auto& [inventory, record] = loaded.manifest;
    contents_ = {.path = folder,
                 .format = "cairnn",
                 .step = record.standing.step,
                 .metric = record.standing.metric,
                 .bytes = loaded.bytes,
                 .tensors = std::move(inventory.tensors),
                 .scalars = std::move(record.scalars),
                 .objects = std::move(inventory.objects),
                 .links = std::move(inventory.links)};
    first_piece_ = std::move(inventory.first_piece);
    pieces_ = std::move(inventory.pieces);
    crcs_ = std::move(record.piece_crcs);
    piece_checked_.resize(pieces_.size());
    for (const StoredFile& stored : record.files) {
      files_.push_back(open_part(files, stored));
      if (!stored.name.ends_with(kTensorSuffix)) contents_.side_files.push_back(stored.name);
    }
    list_strays(files);
    for (std::size_t i = 0; i < pieces_.size(); ++i) files_[pieces_[i].file].pieces.push_back(i);
    for (Part& part : files_) {
      std::sort(part.pieces.begin(), part.pieces.end(),
                [&](auto a, auto b) { return pieces_[a].offset < pieces_[b].offset; });
    }
  }

  const Contents& contents() const override { return contents_; }

  void read(std::size_t tensor, std::size_t slice, const Sink& sink) override {
    const std::size_t piece = first_piece_.at(tensor) + slice;
    check_for_reading(files_[pieces_.at(piece).file]);
    read_piece(piece, sink);
  }

  void verify(ReplicaLoss replica_loss) override {
    for (Part& part : files_) {
      if (!part.is_replica || replica_loss == ReplicaLoss::damages) check_whole(part);
    }
  }

  void verify_slice(std::size_t tensor, std::size_t slice) override {
    const std::size_t piece = first_piece_.at(tensor) + slice;
    check_for_reading(files_[pieces_.at(piece).file]);
    check_piece(piece);
  }

  std::string side_file(const std::string& name) override {
    std::string text;
    for (Part& part : files_) {
      if (part.stored.name != name) continue;
      read_head(part, [&](std::span<const std::byte> bytes) {
        text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      });
    }
    return text;
  }

  bool lacks_a_file() const {
    return std::any_of(files_.begin(), files_.end(), [](const Part& part) { return !part.file; });
  }

 private:
  struct Part {
    StoredFile stored;
    bool is_replica = false;
    std::optional<InputFile> file;
    std::string damage;  ///< why there is no `file`
    std::vector<std::size_t> pieces;
    bool head_checked = false;
    bool all_checked = false;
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
    Part part{stored, stored.name.ends_with(kTensorSuffix) && replica_of(stored.name)};
    try {
      InputFile file(files, contents_.path / stored.name);
      if (file.size() != stored.bytes) {
        throw DamagedError(fmt::format("{} has {} bytes instead of {}", file.path().string(),
                                       file.size(), stored.bytes));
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
    part.file->stream(offset, bytes, [&](std::span<const std::byte> piece) {
      crc = crc32_of(piece, crc);
      if (sink) sink(piece);
    });
    return crc;
  }

  static void read_head(Part& part, const Sink& sink) {
    if (stream_part(part, 0, part.stored.head_bytes, sink) != part.stored.head_crc) {
      throw DamagedError(part.file->path().string() + " fails its checksum");
    }
    part.head_checked = true;
  }

  void read_piece(std::size_t index, const Sink& sink) {
    const Piece& piece = pieces_[index];
    const Part& part = files_[piece.file];
    if (stream_part(part, piece.offset, piece.bytes, sink) != crcs_[index]) {
      throw DamagedError(fmt::format("{} fails its checksum in {}", part.file->path().string(),
                                     json_quoted(piece.name)));
    }
    piece_checked_[index] = true;
  }

  void check_piece(std::size_t index) {
    if (!piece_checked_[index]) read_piece(index, {});
  }

  void check_whole(Part& part) {
    if (part.all_checked) return;
    read_head(part, {});
    for (const std::size_t piece : part.pieces) check_piece(piece);
    part.all_checked = true;
  }

  /// A replica's state is restored whole or not at all.
  void check_for_reading(Part& part) {
    if (part.is_replica) check_whole(part);
    if (!part.head_checked) read_head(part, {});
  }

  Contents contents_;
  std::vector<Part> files_;
  std::vector<std::size_t> first_piece_;
  std::vector<Piece> pieces_;
  std::vector<std::uint32_t> crcs_;
  std::vector<bool> piece_checked_;
};

}  // namespace

bool has_our_manifest(FileSystem& files, const Path& folder) {
  return has_mark(files, folder / kManifestName, R"("format":"cairnn-checkpoint")");
}

bool is_our_tensor_file(FileSystem& files, const Path& file) {
  return has_mark(files, file, fmt::format(R"("{}":"{}")", kMarkKey, kMarkValue));
}

bool is_native(FileSystem& files, const Path& folder) {
  return has_our_manifest(files, folder) || is_our_tensor_file(files, folder / "model.safetensors");
}

LoadedManifest load_manifest(FileSystem& files, const Path& folder) {
  const Path path = folder / kManifestName;
  try {
    const std::string text = read_manifest_text(files, folder);
    LoadedManifest loaded{parse_manifest(text), text.substr(0, kSealBytes)};
    loaded.bytes = text.size() + loaded.manifest.record.file_bytes();
    return loaded;
  } catch (const CheckpointNotFound&) {
    throw;
  } catch (const DamagedError& error) {
    throw DamagedError(fmt::format("{}: {}", path.string(), error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

std::unique_ptr<Source> open_native(FileSystem& files, const Path& folder) {
  // A writer may prune or replace the folder between two of our opens, which is not damage. Then
  // the manifest is no longer the one that we read or, if the new one is equal, the loss does not
  // show again and again.
  for (int losses = 0;;) {
    LoadedManifest loaded = load_manifest(files, folder);
    const std::string seal = loaded.seal;
    const auto current_seal = [&] {
      return start_of_file(files, folder / kManifestName, kSealBytes);
    };
    try {
      auto source = std::make_unique<NativeSource>(files, folder, std::move(loaded));
      const std::string now = current_seal();
      if (now == seal && (!source->lacks_a_file() || ++losses == kLooks)) return source;
      if (now.empty()) {
        // The folder has gone, so only the checksums can tell whether the files are of one save.
        source->verify(ReplicaLoss::damages);
        return source;
      }
    } catch (const DamagedError&) {
      if (current_seal() == seal && ++losses == kLooks) throw;
    }
  }
}

}  // namespace cairnn::ckpt
