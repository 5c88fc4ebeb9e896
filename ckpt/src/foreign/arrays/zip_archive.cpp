// libzip reads the entries, and we parse the parts of the directory that it does not tell or check.
// Its own strict mode refuses archives that NumPy writes, and reads every entry's header just to
// list them.

#include "foreign/arrays/zip_archive.h"

#include <fmt/core.h>
#include <zip.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <utility>

#include "base/text.h"

namespace cairnn::ckpt {
namespace {

/// libzip holds the whole directory in memory, at up to ten times its size.
constexpr std::uint64_t kMaxZipDirectoryBytes = 32 << 20;
constexpr std::uint64_t kMaxZipEntries = 250'000;
/// An entry's own header, up to its name.
constexpr std::uint64_t kZipHeaderBytes = 30;

struct ZipEnd {
  std::uint64_t directory_offset = 0;
  std::uint64_t directory_bytes = 0;
  std::uint64_t bytes_after = 0;
};

/// All zero if the file has no such records. Throws Unsupported for a directory over the limit,
/// which libzip would load, and for several archives in a row, of which it would read one.
ZipEnd read_zip_end(const Bytes& file) {
  constexpr std::uint64_t kEndBytes = 22, kLongestComment = 0xFFFF, kZip64Bytes = 56 + 20;
  const std::uint64_t tail_at =
      file.size() - std::min(file.size(), kZip64Bytes + kEndBytes + kLongestComment);
  const std::string tail = file.text(tail_at, file.size() - tail_at);
  const std::size_t found = tail.rfind("PK\5\6");
  if (found == std::string::npos || tail.size() - found < kEndBytes) return {};
  const std::uint64_t end_at = tail_at + found;
  const bool is_zip64 = found >= kZip64Bytes && tail.substr(found - kZip64Bytes, 4) == "PK\6\6";
  const std::uint64_t directory_end = is_zip64 ? end_at - kZip64Bytes : end_at;
  const std::uint64_t size =
      is_zip64 ? file.little(directory_end + 40, 8) : file.little(end_at + 12, 4);
  const std::uint64_t offset =
      is_zip64 ? file.little(directory_end + 48, 8) : file.little(end_at + 16, 4);
  if (size <= directory_end) {
    require_at_most(size, kMaxZipDirectoryBytes, "bytes in a zip directory");
    const std::uint64_t start = directory_end - size;
    if (offset < start && file.text(start - offset, 4) == "PK\3\4") {
      throw Unsupported(
          "is several zip archives end to end; if it is a part of a PyTorch distributed "
          "checkpoint, give its folder, or else save each object to a file of its own");
    }
  }
  const std::uint64_t archive_end = end_at + kEndBytes + file.little(end_at + 20, 2);
  return {offset, size, file.size() - std::min(file.size(), archive_end)};
}

struct ListedEntry {
  std::string name;
  std::uint64_t header_offset = 0;
};

ListedEntry next_listed_entry(Cursor& directory) {
  constexpr std::uint64_t kInExtraField = 0xFFFF'FFFF, kZip64Field = 1;
  const Bytes fixed(directory.text(46));
  ListedEntry entry{directory.text(fixed.little(28, 2)), fixed.little(42, 4)};
  Cursor extra(Bytes(directory.text(fixed.little(30, 2))));
  directory.take(fixed.little(32, 2));  // the comment
  if (entry.header_offset != kInExtraField) return entry;
  while (extra.little(2) != kZip64Field) extra.take(extra.little(2));
  extra.take(2);
  for (const std::uint64_t size_at : {20, 24}) {
    if (fixed.little(size_at, 4) == kInExtraField) extra.take(8);
  }
  entry.header_offset = extra.little(8);
  return entry;
}

/// The name in the header at `offset`, or as much of it as the file has.
std::string name_in_header(const Bytes& file, std::uint64_t offset) {
  constexpr std::uint64_t kNameLengthAt = 26;
  const Bytes fixed(file.text(offset, kZipHeaderBytes));
  const std::uint64_t start = offset + kZipHeaderBytes;
  return file.text(start, std::min(fixed.little(kNameLengthAt, 2), file.size() - start));
}

/// An archive whose bytes libzip asks for through a callback.
class ZipHandle {
 public:
  explicit ZipHandle(Bytes file) : file_(std::move(file)) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* source = zip_source_function_create(serve, this, &error);
    if (source == nullptr) throw std::bad_alloc();
    zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    if (zip_) return;
    zip_source_free(source);
    if (!failure_ && zip_error_code_zip(&error) == ZIP_ER_NOZIP) {
      throw Malformed("its zip directory is missing, so it was cut or is still being written");
    }
    fail(error);
  }

  zip_t* get() const { return zip_.get(); }

  /// An exception cannot pass through libzip, so one from the file waits here.
  [[noreturn]] void fail(const zip_error_t& cause) {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    const int code = zip_error_code_zip(&cause);
    if (code == ZIP_ER_COMPNOTSUPP || code == ZIP_ER_ENCRNOTSUPP || code == ZIP_ER_NOPASSWD) {
      throw Unsupported(
          "is a zip archive that is encrypted, or compressed in an unusual way; unpack it, and "
          "pack it again with 'zip -0 -r'");
    }
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string text = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw Malformed(fmt::format("its zip structure is broken ({})", text));
  }

 private:
  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& handle = *static_cast<ZipHandle*>(self);
    try {
      return handle.answer(data, size, command);
    } catch (...) {
      handle.failure_ = std::current_exception();
      zip_error_set(&handle.error_, ZIP_ER_READ, 0);
      return -1;
    }
  }

  zip_int64_t answer(void* data, zip_uint64_t size, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(data);
        stat->size = file_.size();
        stat->valid |= ZIP_STAT_SIZE;
        return sizeof *stat;
      }
      case ZIP_SOURCE_READ:
        size = std::min<std::uint64_t>(size, file_.size() - position_);
        file_.read(position_, {static_cast<std::byte*>(data), size});
        position_ += size;
        return static_cast<zip_int64_t>(size);
      case ZIP_SOURCE_SEEK: {
        const auto to =
            zip_source_seek_compute_offset(position_, file_.size(), data, size, &error_);
        if (to < 0) return -1;
        position_ = to;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, size);
      default:
        return 0;
    }
  }

  Bytes file_;
  std::uint64_t position_ = 0;
  zip_error_t error_{};
  std::exception_ptr failure_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
};

class OpenZipEntry {
 public:
  OpenZipEntry(std::shared_ptr<ZipHandle> archive, std::uint64_t index, bool compressed)
      : archive_(std::move(archive)), index_(index), compressed_(compressed) {}

  void read(std::uint64_t offset, std::span<std::byte> out) {
    if (!file_ || (compressed_ && offset < position_)) {
      file_.reset(zip_fopen_index(archive_->get(), index_, 0));
      if (!file_) archive_->fail(*zip_get_error(archive_->get()));
      position_ = 0;
    }
    if (compressed_) {
      std::vector<std::byte> passed(std::min<std::uint64_t>(offset - position_, 1 << 16));
      while (position_ < offset) {
        read_next({passed.data(), std::min<std::uint64_t>(passed.size(), offset - position_)});
      }
    } else if (offset != position_) {
      check(zip_fseek(file_.get(), static_cast<zip_int64_t>(offset), SEEK_SET));
      position_ = offset;
    }
    read_next(out);
  }

 private:
  zip_int64_t check(zip_int64_t result) const {
    if (result < 0) archive_->fail(*zip_file_get_error(file_.get()));
    return result;
  }

  void read_next(std::span<std::byte> out) {
    while (!out.empty()) {
      const zip_int64_t count = check(zip_fread(file_.get(), out.data(), out.size()));
      require(count > 0, "an entry is shorter than the zip directory says");
      position_ += count;
      out = out.subspan(count);
    }
  }

  std::shared_ptr<ZipHandle> archive_;
  std::uint64_t index_;
  bool compressed_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_{nullptr, zip_fclose};
  std::uint64_t position_ = 0;
};

}  // namespace

ZipContents read_zip(const Bytes& file) {
  ZipContents contents;
  const ZipEnd end = read_zip_end(file);
  if (end.bytes_after > 0) contents.left_out.push_back(trailing_data(end.bytes_after));
  const auto archive = std::make_shared<ZipHandle>(file);
  const std::uint64_t count = zip_get_num_entries(archive->get(), 0);
  require_at_most(count, kMaxZipEntries, "entries in an archive");
  Cursor directory(file.part(end.directory_offset, end.directory_bytes));
  Budget unfolded = unfolding_budget(file.size());
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive->get(), index, ZIP_FL_ENC_RAW, &stat) != 0) {
      archive->fail(*zip_get_error(archive->get()));
    }
    unfolded.spend(stat.size);
    const bool compressed = stat.comp_method != ZIP_CM_STORE;
    const auto open = [archive, index, compressed, size = stat.size, file,
                       listed = next_listed_entry(directory)] {
      // No checksum covers a name, but the entry's own header has a second copy.
      if (name_in_header(file, listed.header_offset) != listed.name) {
        throw Malformed(fmt::format("its entry '{}' has another name in its own header",
                                    valid_utf8(listed.name)));
      }
      return Bytes(size, [entry = std::make_shared<OpenZipEntry>(archive, index, compressed)](
                             std::uint64_t at, std::span<std::byte> out) { entry->read(at, out); });
    };
    contents.members.push_back({stat.name, stat.size, open, stat.crc, compressed});
  }
  return contents;
}

std::string first_name_in_zip(const Bytes& file) {
  return file.size() >= kZipHeaderBytes && file.head(4) == "PK\3\4" ? name_in_header(file, 0) : "";
}

}  // namespace cairnn::ckpt
