#pragma once

#include <cerrno>
#include <memory>
#include <string>
#include <string_view>

#include "cairnn/ckpt/reader.h"
#include "cairnn/ckpt/run_files.h"

namespace cairnn::ckpt {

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
/// Sorted; empty if the folder is absent.
std::vector<std::string> names_in(FileSystem& files, const Path& folder);

/// A file of a checkpoint. If it is absent or ends too soon, that is DamagedError.
class InputFile {
 public:
  InputFile(FileSystem& files, Path path);

  const Path& path() const { return path_; }
  std::uint64_t size() const { return file_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Checks the range against the file's size before it allocates.
  std::string read_string(std::uint64_t offset, std::uint64_t bytes) const;
  /// In pieces of at most 1 MiB.
  void stream(std::uint64_t offset, std::uint64_t bytes, const Sink& sink) const;

 private:
  void check_range(std::uint64_t offset, std::uint64_t bytes) const;

  FileSystem* files_;
  Path path_;
  std::unique_ptr<ReadFile> file_;
};

/// Creates and finishes a file, which the caller may then sync.
std::unique_ptr<WriteFile> write_small_file(FileSystem& files, const Path& path,
                                            std::string_view contents);

/// Whether a power cut may leave the file empty, which is fine for what can be derived again.
enum class Worth { derived, precious };
/// Replaces a file atomically.
void replace_file(FileSystem& files, const Path& path, std::string_view contents, Worth worth);

void rename_path(FileSystem& files, const Path& from, const Path& to);
void sync_folder(FileSystem& files, const Path& folder);
/// Makes the folder and its parents, durably.
void make_dirs(FileSystem& files, const Path& folder);
/// Removes a folder of plain files, if it is there. Of a symbolic link, only the link goes.
void remove_folder(FileSystem& files, const Path& folder);
/// ".<name><suffix>" beside `path`.
Path hidden_sibling(const Path& path, std::string_view suffix);
/// `path` with no trailing slash.
Path trimmed(const Path& path);
/// The folder that holds `path`, which is "." for a bare name.
Path parent_of(const Path& path);

}  // namespace cairnn::ckpt
