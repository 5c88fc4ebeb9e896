#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace cairnn::ckpt {

using Path = std::filesystem::path;

/// The unit of direct I/O: addresses, offsets and sizes are multiples of it.
inline constexpr std::size_t kPageBytes = 4096;

/// Stays readable after it is renamed or removed. Several threads may read at once.
class ReadFile {
 public:
  virtual ~ReadFile() = default;
  virtual std::uint64_t size() const = 0;
  /// Returns the count read, which falls short only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

class WriteFile {
 public:
  virtual ~WriteFile() = default;
  virtual void append(std::span<const std::byte> bytes) = 0;
  /// Ends the writing, and cuts the file to `size` if it is longer.
  virtual void finish(std::uint64_t size) = 0;
  /// Makes the contents durable, though not the name.
  virtual void sync() = 0;
};

/// All that the library asks of the system, so that a test can fail or crash at each operation.
/// Failures are IoError with the errno value. Several threads may call it at once.
class FileSystem {
 public:
  enum class Kind { absent, file, folder };

  virtual ~FileSystem() = default;

  virtual Kind kind(const Path& path) = 0;
  /// The names in a folder, in any order.
  virtual std::vector<std::string> list(const Path& folder) = 0;
  virtual std::unique_ptr<ReadFile> open(const Path& file) = 0;
  /// The file must be new. Where direct I/O is not to be had, this or `append` gives EINVAL.
  virtual std::unique_ptr<WriteFile> create(const Path& file, bool direct) = 0;
  virtual void make_dir(const Path& folder) = 0;
  /// Atomic; it replaces a file.
  virtual void rename(const Path& from, const Path& to) = 0;
  virtual void link(const Path& from, const Path& to) = 0;
  /// Removes a file or an empty folder.
  virtual void remove(const Path& path) = 0;
  /// Makes the names in a folder durable.
  virtual void sync_dir(const Path& folder) = 0;
  /// Holds an exclusive lock while the result lives. Gives EWOULDBLOCK if another has it.
  virtual std::shared_ptr<void> lock(const Path& file) = 0;
};

FileSystem& system_files();

}  // namespace cairnn::ckpt
