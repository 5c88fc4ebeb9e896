#include "files/io.h"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <cstdio>
#include <exception>

#include "format/source.h"

namespace cairnn::ckpt {

std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t crc) {
  if (bytes.empty()) return crc;
  // ISA-L picks its routine in the first call, which two threads must not make at once.
  [[maybe_unused]] static const auto chosen =
      crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>("0"), 1);
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

void emit(const Warn& warn, const std::string& message) {
  if (warn) {
    warn(message);
  } else {
    std::fprintf(stderr, "warning: %s\n", message.c_str());
  }
}

FileSystem::Kind kind_of(FileSystem& files, const Path& path) {
  return retry_stale([&] { return files.kind(path); });
}

std::vector<std::string> names_in(FileSystem& files, const Path& folder) {
  try {
    auto names = retry_stale([&] { return files.list(folder); });
    std::sort(names.begin(), names.end());
    return names;
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != ENOTDIR) throw;
    return {};
  }
}

InputFile::InputFile(FileSystem& files, Path path) : files_(&files), path_(std::move(path)) {
  try {
    file_ = retry_stale([&] { return files.open(path_); });
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;
    throw DamagedError(path_.string() + " is missing");
  }
}

void InputFile::check_range(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size() || bytes > size() - offset) {
    throw DamagedError(fmt::format("{} is cut short: it has {} bytes, and {} are wanted at {}",
                                   path_.string(), size(), bytes, offset));
  }
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  check_range(offset, out.size());
  std::size_t count = 0;
  try {
    count = file_->read(offset, out);
  } catch (const IoError& error) {
    if (error.code() != ESTALE) throw;
    count = files_->open(path_)->read(offset, out);
  }
  if (count < out.size()) throw DamagedError(path_.string() + " was cut short while it was open");
}

std::string InputFile::read_string(std::uint64_t offset, std::uint64_t bytes) const {
  check_range(offset, bytes);
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void InputFile::stream(std::uint64_t offset, std::uint64_t bytes, const Sink& sink) const {
  // Small enough to stay in the second-level cache between the read, the checksum and the copy.
  constexpr std::uint64_t kPieceBytes = 256 << 10;
  check_range(offset, bytes);
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(std::min(bytes, kPieceBytes));
  for (std::uint64_t done = 0; done < bytes; done += kPieceBytes) {
    const std::span piece(buffer.get(), std::min(bytes - done, kPieceBytes));
    read(offset + done, piece);
    sink(piece);
  }
}

std::optional<std::string> read_small_file(FileSystem& files, const Path& path) {
  if (kind_of(files, path) != FileSystem::Kind::file) return std::nullopt;
  const InputFile file(files, path);
  if (file.size() > kMaxHeaderBytes) {
    throw DamagedError(
        fmt::format("{} is over the limit of {} bytes", path.string(), kMaxHeaderBytes));
  }
  return file.read_string(0, file.size());
}

std::unique_ptr<WriteFile> write_small_file(FileSystem& files, const Path& path,
                                            std::string_view contents) {
  auto file = files.create(path, false);
  file->append(bytes_of(contents));
  file->finish(contents.size());
  return file;
}

void replace_file(FileSystem& files, const Path& path, std::string_view contents, Worth worth) {
  const Path temporary = hidden_sibling(path, ".tmp");
  retry_stale([&] {
    remove_file(files, temporary);
    const auto file = write_small_file(files, temporary, contents);
    if (worth == Worth::precious) file->sync();
  });
  rename_path(files, temporary, path);
}

void replace_file(FileSystem& files, const Path& path, std::string_view contents) {
  // The folder may be the user's, so the name is one that no other program would choose.
  const Path temporary = hidden_sibling(path, ".cairnn-tmp");
  retry_stale([&] {
    remove_file(files, temporary);
    write_small_file(files, temporary, contents)->sync();
  });
  rename_path(files, temporary, path);
  sync_folder(files, parent_of(path));
}

void rename_path(FileSystem& files, const Path& from, const Path& to) {
  retry_stale([&] { files.rename(from, to); });
}

void sync_folder(FileSystem& files, const Path& folder) {
  retry_stale([&] { files.sync_dir(folder); });
}

void remove_file(FileSystem& files, const Path& file) {
  if (kind_of(files, file) == FileSystem::Kind::file) retry_stale([&] { files.remove(file); });
}

void make_dirs(FileSystem& files, const Path& folder) {
  const FileSystem::Kind kind = kind_of(files, folder);
  if (kind == FileSystem::Kind::folder) return;
  if (kind == FileSystem::Kind::file) {
    throw InputError(folder.string() + " is a file, where a folder is needed; choose another path");
  }
  const Path parent = parent_of(folder);
  if (parent != folder) make_dirs(files, parent);
  try {
    retry_stale([&] { files.make_dir(folder); });
  } catch (const IoError& error) {
    if (error.code() != EEXIST) throw;
  }
  sync_folder(files, parent);
}

void remove_folder(FileSystem& files, const Path& folder) {
  if (kind_of(files, folder) != FileSystem::Kind::folder) return;
  try {
    retry_stale([&] { files.remove(folder); });
    return;
  } catch (const IoError& error) {
    if (error.code() != ENOTEMPTY && error.code() != EEXIST) throw;
  }
  // An entry that cannot go does not keep the rest, which may be large.
  std::exception_ptr failure;
  for (const std::string& name : names_in(files, folder)) {
    try {
      retry_stale([&] { files.remove(folder / name); });
    } catch (const IoError&) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  retry_stale([&] { files.remove(folder); });
}

Path hidden_sibling(const Path& path, std::string_view suffix) {
  return path.parent_path() / fmt::format(".{}{}", path.filename().string(), suffix);
}

Path trimmed(const Path& path) {
  return path.has_filename() || !path.has_relative_path() ? path : path.parent_path();
}

Path parent_of(const Path& path) {
  const Path parent = trimmed(path).parent_path();
  return parent.empty() ? "." : parent;
}

}  // namespace cairnn::ckpt
