// Replacing one file. Several processes may save to one path, so each stages under a name of its
// own, and deletes what killed writers left.
//
// Invariant: a writer locks its staging file before the first byte goes in. So one that has
// contents and no lock is abandoned.

#include "write/staged_file.h"

#include <fmt/core.h>

#include <random>

#include "files/io.h"

namespace cairnn::ckpt {
namespace {

constexpr std::string_view kStagedFilePrefix = ".cairnn-";

/// Null if another has it, or the file system has no locks.
std::shared_ptr<void> try_to_lock(FileSystem& files, const Path& file) {
  try {
    return files.lock(file);
  } catch (const IoError&) {
    return nullptr;
  }
}

/// A private file stays private. Some file systems have no permissions, which is no failure.
void copy_permissions(const Path& from, const Path& to) {
  std::error_code failure;
  const auto status = std::filesystem::status(from, failure);
  if (!failure) std::filesystem::permissions(to, status.permissions(), failure);
}

}  // namespace

StagedFile::StagedFile(FileSystem& files, Path target) : files_(files), target_(std::move(target)) {
  std::random_device random;
  staging_ = parent_of(target_) /
             fmt::format("{}{:08x}{:08x}{}", kStagedFilePrefix, random(), random(), kStagingSuffix);
}

void StagedFile::write(std::span<const std::byte> pages, std::size_t size) {
  try {
    if (is_folder(files_, target_)) throw IoError("it cannot be replaced by a file", EISDIR);
    if (!is_folder(files_, parent_of(target_))) {
      throw IoError(parent_of(target_).string() + " is not a folder", ENOENT);
    }
    clear_abandoned();
    const auto claim = [&] {
      lock_ = try_to_lock(files_, staging_);
      if (&files_ == &system_files()) copy_permissions(target_, staging_);
    };
    // A failed sync cannot be repeated, since the system may have dropped the data: start again.
    retry_stale([&] {
      discard();
      write_pages(files_, staging_, pages, size, claim)->sync();
    });
  } catch (const std::exception&) {
    discard();
    throw;
  }
}

void StagedFile::publish() {
  try {
    rename_path(files_, staging_, target_);
  } catch (const std::exception&) {
    discard();
    throw;
  }
  lock_.reset();
  sync_folder(files_, parent_of(target_));
}

void StagedFile::clear_abandoned() {
  const Path folder = parent_of(target_);
  for (const std::string& name : names_in(files_, folder)) {
    if (!name.starts_with(kStagedFilePrefix) || !name.ends_with(kStagingSuffix)) continue;
    try_to_delete([&] {
      if (files_.open(folder / name)->size() > 0 && try_to_lock(files_, folder / name)) {
        remove_file(files_, folder / name);
      }
    });
  }
}

void StagedFile::discard() {
  lock_.reset();
  try_to_delete([&] { remove_file(files_, staging_); });
}

}  // namespace cairnn::ckpt
