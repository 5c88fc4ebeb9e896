#include <cairnn/ckpt/file_system.h>

using namespace cairnn::ckpt;

static_assert(kPageBytes == 4096);

struct OwnReadFile : ReadFile {
  std::uint64_t size() const override { return 0; }
  std::size_t read(std::uint64_t, std::span<std::byte>) const override { return 0; }
};

struct OwnWriteFile : WriteFile {
  void append(std::span<const std::byte>) override {}
  void finish(std::uint64_t) override {}
  void sync() override {}
};

struct OwnFiles : FileSystem {
  Kind kind(const Path& path) override {
    return path.empty() ? Kind::absent : path.has_filename() ? Kind::file : Kind::folder;
  }
  std::vector<std::string> list(const Path& folder) override { return system_files().list(folder); }
  std::unique_ptr<ReadFile> open(const Path&) override { return std::make_unique<OwnReadFile>(); }
  std::unique_ptr<WriteFile> create(const Path&, bool) override {
    return std::make_unique<OwnWriteFile>();
  }
  void make_dir(const Path&) override {}
  void rename(const Path&, const Path&) override {}
  void link(const Path&, const Path&) override {}
  void remove(const Path&) override {}
  void sync_dir(const Path&) override {}
  std::shared_ptr<void> lock(const Path&) override { return {}; }
};

std::unique_ptr<FileSystem> use_file_system() { return std::make_unique<OwnFiles>(); }
