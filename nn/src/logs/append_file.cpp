#include "logs/append_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace cairnn::logs {

AppendFile::AppendFile(ckpt::HeldFolder folder, std::filesystem::path name, Warn warn,
                       std::string header)
    : folder_(std::move(folder)),
      name_(std::move(name)),
      warn_(std::move(warn)),
      header_(std::move(header)) {}

AppendFile::~AppendFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool AppendFile::append(std::string_view record) {
  if (folder_.lost()) return false;
  const int failure = try_append(record);
  if (failure != 0 && !failing_) {
    warn_(fmt::format("cannot write {}: {}; training goes on, and this log will have a gap",
                      (folder_.path() / name_).string(), std::generic_category().message(failure)));
  }
  failing_ = failure != 0;
  return !failing_;
}

bool AppendFile::has_its_name() const {
  struct stat held = {}, named = {};
  return fstat(descriptor_, &held) == 0 &&
         fstatat(folder_.descriptor(), name_.c_str(), &named, 0) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

int AppendFile::try_append(std::string_view record) {
  if (descriptor_ >= 0 && !has_its_name()) close(std::exchange(descriptor_, -1));
  if (descriptor_ < 0) {
    const int folder = folder_.descriptor();
    std::filesystem::path subfolder;
    for (const std::filesystem::path& part : name_.parent_path()) {
      if (mkdirat(folder, (subfolder /= part).c_str(), 0777) != 0 && errno != EEXIST) return errno;
    }
    descriptor_ = openat(folder, name_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor_ < 0) return errno;
  }
  const off_t whole_size = lseek(descriptor_, 0, SEEK_END);
  std::string first_record;
  if (whole_size == 0) record = first_record.append(header_).append(record);

  while (!record.empty()) {
    const ssize_t written = write(descriptor_, record.data(), record.size());
    if (written >= 0) {
      record.remove_prefix(written);
    } else if (errno != EINTR) {
      const int failure = errno;
      // Half a record would hide all later ones from readers.
      while (ftruncate(descriptor_, whole_size) != 0 && errno == EINTR) {
      }
      return failure;
    }
  }
  return 0;
}

void cut_log(const ckpt::HeldFolder& folder, const std::filesystem::path& name, std::uintmax_t size,
             const Warn& warn) {
  const std::filesystem::path path = folder.path() / name;
  // The size came from reading the path, so the check also proves that it was this file's.
  if (std::error_code unknown; std::filesystem::file_size(path, unknown) == size || folder.lost())
    return;
  const int file = openat(folder.descriptor(), name.c_str(), O_WRONLY | O_CLOEXEC);
  const int failure = file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0 ? 0 : errno;
  if (file >= 0) close(file);
  if (failure != 0) {
    warn(fmt::format("cannot shorten {}: {}; it may show some steps twice", path.string(),
                     std::generic_category().message(failure)));
  }
}

}  // namespace cairnn::logs
