#include "files/io.h"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <cstdio>
#include <exception>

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

bool is_file(FileSystem& files, const Path& path) {
  return kind_of(files, path) == FileSystem::Kind::file;
}

bool is_folder(FileSystem& files, const Path& path) {
  return kind_of(files, path) == FileSystem::Kind::folder;
}

bool is_absent(FileSystem& files, const Path& path) {
  return kind_of(files, path) == FileSystem::Kind::absent;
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

Bytes open_file(FileSystem& files, const Path& path) {
  std::shared_ptr<ReadFile> file;
  try {
    file = retry_stale([&] { return files.open(path); });
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;
    throw DamagedError(path.string() + " is missing");
  }
  // Each part of the result has a copy of this, and a string is cheaper to copy than a Path.
  const auto read = [&files, file, name = path.string()](std::uint64_t offset, auto out) {
    std::size_t count = 0;
    try {
      count = file->read(offset, out);
    } catch (const IoError& error) {
      if (error.code() != ESTALE) throw;
      count = files.open(name)->read(offset, out);
    }
    if (count < out.size()) throw DamagedError(name + " was cut short while it was open");
  };
  return {file->size(), read};
}

std::optional<std::string> read_small_file(FileSystem& files, const Path& path) {
  if (!is_file(files, path)) return std::nullopt;
  const Bytes file = open_file(files, path);
  if (file.size() > kMaxHeaderBytes) {
    throw DamagedError(
        fmt::format("{} is over the limit of {} bytes", path.string(), kMaxHeaderBytes));
  }
  return file.text();
}

std::unique_ptr<WriteFile> write_small_file(FileSystem& files, const Path& path,
                                            std::string_view contents) {
  auto file = files.create(path, false);
  file->append(bytes_of(contents));
  file->finish(contents.size());
  return file;
}

std::unique_ptr<WriteFile> write_pages(FileSystem& files, const Path& path,
                                       std::span<const std::byte> pages, std::size_t size,
                                       const std::function<void()>& created) {
  // Below this, the page cache costs less than a wait for the disk.
  constexpr std::size_t kDirectFromBytes = 256 << 10;
  const auto write = [&](bool direct) {
    auto file = files.create(path, direct);
    if (created) created();
    file->append(direct ? pages : pages.first(size));
    file->finish(size);
    return file;
  };
  if (size < kDirectFromBytes) return write(false);
  try {
    return write(true);
  } catch (const IoError& error) {
    // EFAULT is the answer to memory that a GPU's driver has mapped in some way of its own.
    if (error.code() != EINVAL && error.code() != ENOTSUP && error.code() != EFAULT) throw;
  }
  remove_file(files, path);
  return write(false);
}

void replace_file(FileSystem& files, const Path& path, std::string_view contents, Fsync mode,
                  std::string_view temporary_suffix) {
  const Path temporary = hidden_sibling(path, temporary_suffix);
  retry_stale([&] {
    remove_file(files, temporary);
    const auto file = write_small_file(files, temporary, contents);
    if (mode == Fsync::yes) file->sync();
  });
  rename_path(files, temporary, path);
}

void replace_file(FileSystem& files, const Path& path, std::string_view contents) {
  // The folder may be the user's, so the name is one that no other program would choose.
  replace_file(files, path, contents, Fsync::yes, ".cairnn-tmp");
  sync_folder(files, parent_of(path));
}

void rename_path(FileSystem& files, const Path& from, const Path& to) {
  retry_stale([&] { files.rename(from, to); });
}

void sync_folder(FileSystem& files, const Path& folder) {
  retry_stale([&] { files.sync_dir(folder); });
}

void remove_file(FileSystem& files, const Path& file) {
  if (is_file(files, file)) retry_stale([&] { files.remove(file); });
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
  if (!is_folder(files, folder)) return;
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

void try_to_delete(const std::function<void()>& deletion) {
  try {
    deletion();
  } catch (const IoError&) {
    return;
  }
}

Path hidden_sibling(const Path& path, std::string_view suffix) {
  return path.parent_path() / fmt::format(".{}{}", path.filename().string(), suffix);
}

std::optional<std::string> owner_of_sibling(std::string_view name, std::string_view suffix) {
  if (name.size() <= suffix.size() + 1 || !name.starts_with('.') || !name.ends_with(suffix)) {
    return std::nullopt;
  }
  return std::string(name.substr(1, name.size() - 1 - suffix.size()));
}

Path trimmed(const Path& path) {
  return path.has_filename() || !path.has_relative_path() ? path : path.parent_path();
}

Path parent_of(const Path& path) {
  const Path parent = trimmed(path).parent_path();
  return parent.empty() ? "." : parent;
}

}  // namespace cairnn::ckpt
