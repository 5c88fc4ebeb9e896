#pragma once

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>

#include "cairnn/ckpt/run_files.h"
#include "files/bytes.h"

namespace cairnn::ckpt {

/// Hidden siblings of a checkpoint: one being written, one being deleted, and one that stands in
/// for the moment in which another of its name takes its place.
inline constexpr std::string_view kStagingSuffix = ".tmp";
inline constexpr std::string_view kTrashSuffix = ".trash";
inline constexpr std::string_view kReplacedSuffix = ".replaced";

/// zlib's CRC-32, continued from `crc`, which starts as 0.
std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t crc = 0);

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline FileSystem& or_system(FileSystem* files) { return files ? *files : system_files(); }

void emit(const Warn& warn, const std::string& message);

/// A network file system can answer ESTALE for a cached handle, and then look it up afresh.
template <typename Action>
auto retry_stale(const Action& action) {
  try {
    return action();
  } catch (const IoError& error) {
    if (error.code() != ESTALE) throw;
  }
  return action();
}

FileSystem::Kind kind_of(FileSystem& files, const Path& path);
bool is_file(FileSystem& files, const Path& path);
bool is_folder(FileSystem& files, const Path& path);
bool is_absent(FileSystem& files, const Path& path);
/// Sorted; empty if the folder is absent.
std::vector<std::string> names_in(FileSystem& files, const Path& folder);

/// If the file is absent, or shrinks while it is open, that is DamagedError.
Bytes open_file(FileSystem& files, const Path& path);

/// Creates and finishes a file, which the caller may then sync.
std::unique_ptr<WriteFile> write_small_file(FileSystem& files, const Path& path,
                                            std::string_view contents);
/// Likewise, past the page cache where that pays. `pages` is the file, and whatever fills its last
/// page. `created` is called before any byte is written.
std::unique_ptr<WriteFile> write_pages(FileSystem& files, const Path& path,
                                       std::span<const std::byte> pages, std::size_t size,
                                       const std::function<void()>& created = {});

/// Without a sync, a power cut may leave the file empty, which is fine if it can be made again.
enum class Fsync { no, yes };
/// Replaces a file atomically.
void replace_file(FileSystem& files, const Path& path, std::string_view contents, Fsync mode,
                  std::string_view temporary_suffix = kStagingSuffix);

void rename_path(FileSystem& files, const Path& from, const Path& to);
void sync_folder(FileSystem& files, const Path& folder);
/// Makes the folder and its parents, durably.
void make_dirs(FileSystem& files, const Path& folder);
/// Removes a folder of plain files, if it is there. Of a symbolic link, only the link goes.
void remove_folder(FileSystem& files, const Path& folder);
/// NFS keeps a file that a reader has open, and so its folder. That must not stop later saves, so
/// a failure to delete is left to the next attempt.
void try_to_delete(const std::function<void()>& deletion);

/// ".<name><suffix>" beside `path`.
Path hidden_sibling(const Path& path, std::string_view suffix);
/// The name of the checkpoint that the hidden sibling `name` belongs to.
std::optional<std::string> owner_of_sibling(std::string_view name, std::string_view suffix);
/// `path` with no trailing slash.
Path trimmed(const Path& path);
/// The folder that holds `path`, which is "." for a bare name.
Path parent_of(const Path& path);

}  // namespace cairnn::ckpt
