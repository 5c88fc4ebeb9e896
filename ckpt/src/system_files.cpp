#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "cairnn/ckpt/error.h"
#include "cairnn/ckpt/file_system.h"

namespace cairnn::ckpt {
namespace {

/// Makes a system call, again if a signal interrupts it.
template <typename Call>
auto system_call(const char* verb, const Path& path, const Call& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    const int code = errno;
    if (code != EINTR) throw IoError(std::string("cannot ") + verb + " " + path.string(), code);
  }
}

class Descriptor {
 public:
  Descriptor(const char* verb, const Path& path, int flags)
      : fd_(system_call(verb, path,
                        [&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); })) {}
  ~Descriptor() { ::close(fd_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return fd_; }

 private:
  int fd_;
};

class SystemReadFile final : public ReadFile {
 public:
  // O_NONBLOCK keeps a named pipe from hanging the caller.
  explicit SystemReadFile(const Path& path)
      : path_(path), fd_("open", path, O_RDONLY | O_NONBLOCK) {
    struct stat status {};
    system_call("examine", path, [&] { return ::fstat(fd_.get(), &status); });
    size_ = status.st_size;
  }

  std::uint64_t size() const override { return size_; }

  std::size_t read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::size_t done = 0;
    while (done < out.size()) {
      const auto count = system_call("read", path_, [&] {
        return ::pread(fd_.get(), &out[done], out.size() - done, static_cast<off_t>(offset + done));
      });
      if (count == 0) break;
      done += count;
    }
    return done;
  }

 private:
  Path path_;
  Descriptor fd_;
  std::uint64_t size_ = 0;
};

class SystemWriteFile final : public WriteFile {
 public:
  SystemWriteFile(const Path& path, bool direct)
      : path_(path), fd_("create", path, O_WRONLY | O_CREAT | O_EXCL | (direct ? O_DIRECT : 0)) {}

  void append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const auto count = system_call(
          "write", path_, [&] { return ::write(fd_.get(), bytes.data(), bytes.size()); });
      bytes = bytes.subspan(count);
      written_ += count;
    }
  }

  void finish(std::uint64_t size) override {
    if (size < written_) {
      system_call("write", path_, [&] { return ::ftruncate(fd_.get(), static_cast<off_t>(size)); });
    }
    // Only a hint. Files whose blocks are allocated before the first sync share its journal commit.
    ::sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }

  void sync() override {
    system_call("sync", path_, [&] { return ::fsync(fd_.get()); });
  }

 private:
  Path path_;
  Descriptor fd_;
  std::uint64_t written_ = 0;
};

class SystemFiles final : public FileSystem {
 public:
  Kind kind(const Path& path) override {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0)
      return S_ISDIR(status.st_mode) ? Kind::folder : Kind::file;
    const int code = errno;
    if (code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG) return Kind::absent;
    throw IoError("cannot examine " + path.string(), code);
  }

  std::vector<std::string> list(const Path& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) throw IoError("cannot list " + folder.string(), error.value());
    return names;
  }

  std::unique_ptr<ReadFile> open(const Path& file) override {
    return std::make_unique<SystemReadFile>(file);
  }

  std::unique_ptr<WriteFile> create(const Path& file, bool direct) override {
    return std::make_unique<SystemWriteFile>(file, direct);
  }

  void make_dir(const Path& folder) override {
    system_call("create", folder, [&] { return ::mkdir(folder.c_str(), 0777); });
  }

  void rename(const Path& from, const Path& to) override {
    system_call("rename", from, [&] { return std::rename(from.c_str(), to.c_str()); });
  }

  void link(const Path& from, const Path& to) override {
    system_call("link", from, [&] {
      return ::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW);
    });
  }

  void remove(const Path& path) override {
    system_call("remove", path, [&] { return std::remove(path.c_str()); });
  }

  void sync_dir(const Path& folder) override {
    const Descriptor fd("open", folder, O_RDONLY | O_DIRECTORY);
    system_call("sync", folder, [&] {
      // Some network file systems make each name durable at once, and refuse the call.
      const int result = ::fsync(fd.get());
      return result < 0 && (errno == EINVAL || errno == ENOTSUP) ? 0 : result;
    });
  }

  std::shared_ptr<void> lock(const Path& file) override {
    auto fd = std::make_shared<Descriptor>("create", file, O_RDWR | O_CREAT);
    system_call("lock", file, [&] { return ::flock(fd->get(), LOCK_EX | LOCK_NB); });
    return fd;
  }
};

}  // namespace

FileSystem& system_files() {
  static SystemFiles files;
  return files;
}

}  // namespace cairnn::ckpt
