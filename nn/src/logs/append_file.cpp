#include "logs/append_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace cairnn::logs {

AppendFile::AppendFile(std::filesystem::path path, Warn warn, std::string header)
    : path_(std::move(path)), warn_(std::move(warn)), header_(std::move(header)) {}

AppendFile::~AppendFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool AppendFile::append(std::string_view record) {
  const int failure = try_append(record);
  if (failure != 0 && !failing_) {
    warn_(fmt::format("cannot write {}: {}; training goes on, and this log will have a gap",
                      path_.string(), std::generic_category().message(failure)));
  }
  failing_ = failure != 0;
  return !failing_;
}

int AppendFile::try_append(std::string_view record) {
  if (descriptor_ < 0) {
    std::error_code error;
    if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path(), error);
    if (error) return error.value();
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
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

void cut_log(const std::filesystem::path& path, std::uintmax_t size, const Warn& warn) {
  std::error_code error;
  if (std::filesystem::file_size(path, error) == size) return;
  std::filesystem::resize_file(path, size, error);
  if (error) {
    warn(fmt::format("cannot shorten {}: {}; it may show some steps twice", path.string(),
                     error.message()));
  }
}

}  // namespace cairnn::logs
