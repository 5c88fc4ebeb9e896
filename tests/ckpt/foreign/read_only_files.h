#pragma once

#include <cerrno>
#include <map>
#include <string>

#include "cairnn/ckpt/error.h"
#include "cairnn/ckpt/file_system.h"

namespace cairnn::testing {

/// Files in memory, for the tests that try thousands of variations of one. A folder exists while
/// it has a file.
class ReadOnlyFiles final : public ckpt::FileSystem {
 public:
  using Path = ckpt::Path;

  std::map<std::string, std::string> contents;

  Kind kind(const Path& path) override {
    if (contents.contains(path)) return Kind::file;
    return list(path).empty() ? Kind::absent : Kind::folder;
  }

  std::vector<std::string> list(const Path& folder) override {
    std::vector<std::string> names;
    for (const auto& [path, bytes] : contents) {
      if (Path(path).parent_path() == folder) names.push_back(Path(path).filename());
    }
    return names;
  }

  std::unique_ptr<ckpt::ReadFile> open(const Path& file) override {
    if (!contents.contains(file)) throw ckpt::IoError(file, ENOENT);
    return std::make_unique<File>(contents.at(file));
  }

  std::unique_ptr<ckpt::WriteFile> create(const Path& file, bool) override { refuse(file); }
  void make_dir(const Path& folder) override { refuse(folder); }
  void rename(const Path& from, const Path&) override { refuse(from); }
  void link(const Path& from, const Path&) override { refuse(from); }
  void remove(const Path& path) override { refuse(path); }
  void sync_dir(const Path& folder) override { refuse(folder); }
  std::shared_ptr<void> lock(const Path& file) override { refuse(file); }

 private:
  class File final : public ckpt::ReadFile {
   public:
    explicit File(std::string_view bytes) : bytes_(bytes) {}
    std::uint64_t size() const override { return bytes_.size(); }
    std::size_t read(std::uint64_t offset, std::span<std::byte> out) const override {
      if (offset >= bytes_.size()) return 0;
      return bytes_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    }

   private:
    std::string_view bytes_;
  };

  [[noreturn]] static void refuse(const Path& path) { throw ckpt::IoError(path, EROFS); }
};

}  // namespace cairnn::testing
