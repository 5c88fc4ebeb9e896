#include "files/system_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>

#include "cairnn/ckpt/error.h"

namespace cairnn::ckpt {
namespace {

using Place = SystemFiles::Place;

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

int open_at(const char* verb, const Path& path, Place place, int flags) {
  return system_call(verb, path,
                     [&] { return ::openat(place.folder, place.name, flags | O_CLOEXEC, 0666); });
}

}  // namespace

class Descriptor {
 public:
  Descriptor(const char* verb, const Path& path, Place place, int flags)
      : fd_(open_at(verb, path, place, flags)) {}
  ~Descriptor() { ::close(fd_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return fd_; }

 private:
  int fd_;
};

namespace {

class SystemReadFile final : public ReadFile {
 public:
  // O_NONBLOCK keeps a named pipe from hanging the caller.
  SystemReadFile(const Path& path, Place place)
      : path_(path), fd_("open", path, place, O_RDONLY | O_NONBLOCK) {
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
  SystemWriteFile(const Path& path, Place place, bool direct)
      : path_(path),
        fd_("create", path, place, O_WRONLY | O_CREAT | O_EXCL | (direct ? O_DIRECT : 0)) {}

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

/// A lock belongs to an open file, which a forked child shares. A data loader's workers would then
/// keep a run locked after its writer had ended or was killed, so a child closes its copies.
class SystemLock {
 public:
  SystemLock(const Path& path, Place place) {
    [[maybe_unused]] static const int registered =
        ::pthread_atfork([] { all().mutex.lock(); }, [] { all().mutex.unlock(); }, close_in_child);
    const std::lock_guard guard(all().mutex);
    fd_.emplace("create", path, place, O_RDWR | O_CREAT);
    system_call("lock", path, [&] { return ::flock(fd_->get(), LOCK_EX | LOCK_NB); });
    all().locks.insert(this);
  }

  ~SystemLock() {
    const std::lock_guard guard(all().mutex);
    // A child that has only just been forked may still have its copy.
    if (fd_) ::flock(fd_->get(), LOCK_UN);
    fd_.reset();
    all().locks.erase(this);
  }

 private:
  struct All {
    std::mutex mutex;
    std::set<SystemLock*> locks;
  };

  /// Never destroyed, since a lock may outlive other statics.
  static All& all() {
    static All& all = *new All;
    return all;
  }

  static void close_in_child() {
    for (SystemLock* lock : all().locks) lock->fd_.reset();
    all().mutex.unlock();
  }

  std::optional<Descriptor> fd_;
};

}  // namespace

void SystemFiles::pin(const Path& path) {
  Place place = place_of(path);
  if (place.folder == AT_FDCWD && path.is_relative()) {
    first_working_directory_ =
        std::make_shared<Descriptor>("open", ".", Place{AT_FDCWD, "."}, O_PATH);
    place.folder = first_working_directory_->get();
  }
  // An open descriptor also keeps the inode's number from going to a new folder.
  pins_.push_back(
      {path, place.folder, place.name, std::make_shared<Descriptor>("open", path, place, O_PATH)});
}

int SystemFiles::descriptor(std::size_t pin) const { return pins_.at(pin).held->get(); }

SystemFiles::PinState SystemFiles::pin_state(std::size_t pin) const {
  struct stat held {};
  struct stat named {};
  const auto examine = [&] {
    return ::fstatat(pins_[pin].parent, pins_[pin].name.c_str(), &named, 0) == 0 &&
           ::fstat(descriptor(pin), &held) == 0;
  };
  if (examine() || (errno == ESTALE && examine())) {
    return held.st_dev == named.st_dev && held.st_ino == named.st_ino ? PinState::same
                                                                      : PinState::replaced;
  }
  return errno == ENOENT || errno == ENOTDIR || errno == ESTALE ? PinState::gone : PinState::same;
}

Place SystemFiles::place_of(const Path& path) const {
  const std::string& text = path.native();
  for (auto pin = pins_.rbegin(); pin != pins_.rend(); ++pin) {
    const std::string& start = pin->path.native();
    if (!text.starts_with(start)) continue;
    const std::size_t rest = text.find_first_not_of('/', start.size());
    if (rest == std::string::npos) return {pin->held->get(), "."};
    if (text[rest - 1] == '/') return {pin->held->get(), &text[rest]};
  }
  return {AT_FDCWD, text.c_str()};
}

FileSystem::Kind SystemFiles::kind(const Path& path) {
  const Place place = place_of(path);
  struct stat status {};
  if (::fstatat(place.folder, place.name, &status, 0) == 0)
    return S_ISDIR(status.st_mode) ? Kind::folder : Kind::file;
  const int code = errno;
  if (code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG) return Kind::absent;
  throw IoError("cannot examine " + path.string(), code);
}

std::vector<std::string> SystemFiles::list(const Path& folder) {
  const Place place = place_of(folder);
  dirent** entries = nullptr;
  const int count = system_call("list", folder, [&] {
    return ::scandirat(place.folder, place.name, &entries, nullptr, nullptr);
  });
  std::vector<std::string> names;
  for (dirent* entry : std::span(entries, count)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    std::free(entry);
  }
  std::free(entries);
  return names;
}

std::unique_ptr<ReadFile> SystemFiles::open(const Path& file) {
  return std::make_unique<SystemReadFile>(file, place_of(file));
}

std::unique_ptr<WriteFile> SystemFiles::create(const Path& file, bool direct) {
  return std::make_unique<SystemWriteFile>(file, place_of(file), direct);
}

void SystemFiles::make_dir(const Path& folder) {
  const Place place = place_of(folder);
  system_call("create", folder, [&] { return ::mkdirat(place.folder, place.name, 0777); });
}

void SystemFiles::rename(const Path& from, const Path& to) {
  const Place source = place_of(from);
  const Place target = place_of(to);
  system_call("rename", from,
              [&] { return ::renameat(source.folder, source.name, target.folder, target.name); });
}

void SystemFiles::link(const Path& from, const Path& to) {
  const Place source = place_of(from);
  const Place target = place_of(to);
  system_call("link", from, [&] {
    return ::linkat(source.folder, source.name, target.folder, target.name, AT_SYMLINK_FOLLOW);
  });
}

void SystemFiles::remove(const Path& path) {
  const Place place = place_of(path);
  system_call("remove", path, [&] {
    const int result = ::unlinkat(place.folder, place.name, 0);
    return result < 0 && errno == EISDIR ? ::unlinkat(place.folder, place.name, AT_REMOVEDIR)
                                         : result;
  });
}

void SystemFiles::sync_dir(const Path& folder) {
  const Descriptor fd("open", folder, place_of(folder), O_RDONLY | O_DIRECTORY);
  system_call("sync", folder, [&] {
    // Some network file systems make each name durable at once, and refuse the call.
    const int result = ::fsync(fd.get());
    return result < 0 && (errno == EINVAL || errno == ENOTSUP) ? 0 : result;
  });
}

std::shared_ptr<void> SystemFiles::lock(const Path& file) {
  return std::make_shared<SystemLock>(file, place_of(file));
}

FileSystem& system_files() {
  static SystemFiles files;
  return files;
}

}  // namespace cairnn::ckpt
