// The commit protocol. A checkpoint is written and synced as ".<name>.tmp", and then renamed to its
// name. An older one of that name waits as ".<name>.replaced" until the rename is durable, and
// whatever is deleted is first renamed to ".<name>.trash".
//
// Invariant: wherever a crash or a power cut falls, a folder with a checkpoint's name, or with its
// ".replaced" name, is whole, and a save that was acknowledged is under one of the two.

#include "write/commit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "base/names.h"
#include "base/text.h"
#include "format/native_folder.h"

namespace cairnn::ckpt {
namespace {

/// From this size on, checksums are worth a thread, so that the disk never waits for them.
constexpr std::size_t kOverlapFromBytes = 16 << 20;

using OpenFiles = std::vector<std::unique_ptr<WriteFile>>;

std::vector<std::uint32_t> checksum_slices(const Snapshot& snapshot) {
  const SlotLayout& layout = *snapshot.layout;
  std::vector<std::uint32_t> crcs;
  crcs.reserve(layout.inventory.slices.size());
  for (const StoredSlice& stored : layout.inventory.slices) {
    const std::size_t at = layout.files[stored.file].buffer_offset + stored.offset;
    // An empty slice has the place of the next.
    const bool is_known = stored.bytes > 0 && snapshot.known_crcs.contains(at);
    crcs.push_back(is_known ? snapshot.known_crcs.at(at)
                            : crc32_of({snapshot.buffer + at, stored.bytes}));
  }
  return crcs;
}

std::unique_ptr<WriteFile> copy_one_file(FileSystem& files, const Path& from, const Path& to) {
  const Bytes source = open_file(files, from);
  auto copy = files.create(to, false);
  source.stream([&](std::span<const std::byte> piece) { copy->append(piece); });
  copy->finish(source.size());
  return copy;
}

/// `fill` writes into the folder that it is given, and returns the files that need a sync.
void stage_with(FileSystem& files, const Path& target,
                const std::function<OpenFiles(const Path&)>& fill) {
  const Path staging = hidden_sibling(target, kStagingSuffix);
  try {
    // A failed sync cannot be repeated, since the system may have dropped the data: start again.
    retry_stale([&] {
      remove_folder(files, staging);
      files.make_dir(staging);
      for (const auto& file : fill(staging)) file->sync();
      files.sync_dir(staging);
    });
  } catch (const std::exception&) {
    try_to_delete([&] { remove_folder(files, staging); });
    throw;
  }
}

/// Renames `folder`, a checkpoint that was or is named `target`, to a hidden name that is free.
Path move_to_trash(FileSystem& files, const Path& folder, const Path& target) {
  Path trash = hidden_sibling(target, kTrashSuffix);
  try_to_delete([&] { remove_folder(files, trash); });
  for (int copy = 2; !is_absent(files, trash); ++copy) {
    trash = hidden_sibling(target, fmt::format(".{}{}", copy, kTrashSuffix));
  }
  rename_path(files, folder, trash);
  return trash;
}

/// Readers take what has the stand-in's name for a checkpoint, so it is never emptied in place.
void remove_replaced(FileSystem& files, const Path& target, const Warn& warn) {
  const Path trash = move_to_trash(files, hidden_sibling(target, kReplacedSuffix), target);
  try_to_delete([&] { empty_trash(files, trash, target, warn); });
}

bool is_replaceable(FileSystem& files, const Path& target) {
  if (!is_folder(files, target)) return false;
  if (names_in(files, target).empty()) return true;
  // A folder of the user's may hold a copy of a checkpoint's weights, marks and all.
  return is_native(files, target) &&
         (step_of(target.filename().string()) || has_our_manifest(files, target));
}

}  // namespace

std::uint64_t stage_snapshot(FileSystem& files, const Snapshot& snapshot, const SaveInfo& save,
                             const Path& target) {
  const SlotLayout& layout = *snapshot.layout;
  std::uint64_t total = 0;
  stage_with(files, target, [&](const Path& folder) {
    auto crcs = std::async(layout.buffer_bytes < kOverlapFromBytes || layout.checksum_threads > 0
                               ? std::launch::deferred
                               : std::launch::async | std::launch::deferred,
                           [&] { return checksum_slices(snapshot); });
    Record record{.save = save, .scalars = snapshot.scalars};
    OpenFiles written;
    for (const SlotLayout::File& file : layout.files) {
      const std::span pages(snapshot.buffer + file.buffer_offset, whole_pages(file.stored.bytes));
      std::memcpy(pages.data(), file.header.data(), file.header.size());
      std::fill(pages.begin() + file.stored.bytes, pages.end(), std::byte{0});
      written.push_back(write_pages(files, folder / file.stored.name, pages, file.stored.bytes));
      record.files.push_back(file.stored);
    }
    for (const auto& [name, text] : snapshot.side_files) {
      written.push_back(write_small_file(files, folder / name, text));
      record.files.push_back({name, text.size(), text.size(), crc32_of(bytes_of(text))});
    }
    record.slice_crcs = crcs.get();
    const std::string manifest = encode_manifest(layout.inventory, record);
    written.push_back(write_small_file(files, folder / kManifestName, manifest));
    total = record.file_bytes() + manifest.size();
    return written;
  });
  return total;
}

void stage_copy(FileSystem& files, const Path& source, const Path& target,
                const std::optional<SaveInfo>& save) {
  Manifest manifest = load_manifest(files, source);
  stage_with(files, target, [&](const Path& folder) {
    OpenFiles written;
    const auto bring = [&](std::string_view name) {
      try {
        files.link(source / name, folder / name);
      } catch (const IoError& error) {
        if (error.code() == ENOENT && replica_of(name)) return;
        written.push_back(copy_one_file(files, source / name, folder / name));
      }
    };
    for (const StoredFile& file : manifest.record.files) bring(file.name);
    if (save) {
      manifest.record.save = *save;
      written.push_back(write_small_file(files, folder / kManifestName,
                                         encode_manifest(manifest.inventory, manifest.record)));
    } else {
      bring(kManifestName);
    }
    return written;
  });
}

void settle_replaced(FileSystem& files, const Path& target, const Warn& warn) {
  const Path replaced = hidden_sibling(target, kReplacedSuffix);
  if (!is_folder(files, replaced)) return;
  if (is_absent(files, target)) {
    rename_path(files, replaced, target);
  } else {
    sync_folder(files, parent_of(target));
    remove_replaced(files, target, warn);
  }
}

void publish(FileSystem& files, const Path& target, const Warn& warn) {
  const Path staging = hidden_sibling(target, kStagingSuffix);
  const Path replaced = hidden_sibling(target, kReplacedSuffix);
  settle_replaced(files, target, warn);
  const bool replaces = !is_absent(files, target);
  if (replaces) {
    if (!is_replaceable(files, target)) {
      remove_folder(files, staging);
      throw InputError(target.string() + " exists and is not a checkpoint; move it away");
    }
    // Swapping two folders in one step is not portable, to network file systems least of all.
    rename_path(files, target, replaced);
  }
  rename_path(files, staging, target);
  sync_folder(files, parent_of(target));
  if (replaces) remove_replaced(files, target, warn);
}

void delete_checkpoints(FileSystem& files, const std::vector<Path>& victims, const Warn& warn) {
  if (victims.empty()) return;
  std::map<Path, Path> trash_of;
  for (const Path& victim : victims) {
    if (is_absent(files, victim)) continue;
    trash_of[victim] = move_to_trash(files, victim, victim);
  }
  sync_folder(files, parent_of(victims.front()));
  for (const auto& [victim, trash] : trash_of) empty_trash(files, trash, victim, warn);
}

void empty_trash(FileSystem& files, const Path& trash, const Path& target, const Warn& warn) {
  std::string outcome;
  try {
    return remove_folder(files, trash);
  } catch (const IoError& error) {
    const std::vector<std::string> left = names_in(files, trash);
    const auto is_subfolder = [&](const std::string& name) {
      return is_folder(files, trash / name);
    };
    if (left.empty()) throw;
    if (std::ranges::all_of(left, is_subfolder)) {
      outcome = fmt::format("is deleted, but it held {}, which is", some_keys(left));
    } else if (error.code() == EACCES && std::ranges::binary_search(left, kManifestName)) {
      outcome = "is write-protected, so it is";
    } else {
      throw;
    }
  }
  const Path kept = move_aside(files, trash, target.string() + std::string(kKeptSuffix));
  emit(warn,
       fmt::format("the old checkpoint {} {} kept in {}", target.string(), outcome, kept.string()));
}

Path move_aside(FileSystem& files, const Path& folder, const Path& name) {
  Path to = name;
  for (int copy = 2; !is_absent(files, to); ++copy) {
    to = fmt::format("{}-{}", name.string(), copy);
  }
  rename_path(files, folder, to);
  return to;
}

}  // namespace cairnn::ckpt
