#include "foreign/pytorch/zip_archive.h"

#include <fmt/core.h>
#include <zip.h>

#include <exception>
#include <utility>

#include "source.h"

namespace cairnn::ckpt {

/// An archive whose bytes libzip asks for through a callback.
class ZipArchive::Handle {
 public:
  explicit Handle(Bytes file) : file_(std::move(file)) {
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
    zip_error_t error;
    zip_error_init_with_code(&error, zip_error_code_zip(&cause));
    const std::string text = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw Malformed(fmt::format("its zip structure is broken ({})", text));
  }

 private:
  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& handle = *static_cast<Handle*>(self);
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

class ZipArchive::OpenEntry {
 public:
  OpenEntry(std::shared_ptr<Handle> archive, const Entry& entry)
      : archive_(std::move(archive)), entry_(entry) {}

  void read(std::uint64_t offset, std::span<std::byte> out) {
    if (!file_ || (entry_.compressed && offset < position_)) {
      file_.reset(zip_fopen_index(archive_->get(), entry_.index, 0));
      if (!file_) archive_->fail(*zip_get_error(archive_->get()));
      position_ = 0;
    }
    if (entry_.compressed) {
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

  std::shared_ptr<Handle> archive_;
  Entry entry_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_{nullptr, zip_fclose};
  std::uint64_t position_ = 0;
};

ZipArchive::ZipArchive(Bytes file) : handle_(std::make_shared<Handle>(std::move(file))) {
  const std::uint64_t count = zip_get_num_entries(handle_->get(), 0);
  require_at_most(count, kMaxTensors, "entries in an archive");
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(handle_->get(), index, ZIP_FL_ENC_RAW, &stat) != 0) {
      handle_->fail(*zip_get_error(handle_->get()));
    }
    entries_[stat.name] = {index, stat.size, stat.crc, stat.comp_method != ZIP_CM_STORE};
  }
}

Bytes ZipArchive::open(const Entry& entry) const {
  return {entry.size,
          [opened = std::make_shared<OpenEntry>(handle_, entry)](
              std::uint64_t offset, std::span<std::byte> out) { opened->read(offset, out); }};
}

}  // namespace cairnn::ckpt
