#include "memory_files.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "cairnn/ckpt/error.h"

namespace cairnn::ckpt::test {

struct MemoryFiles::Inode {
  bool is_folder = false;
  std::string data;
  std::string synced_data;
  Entries entries;
  Entries synced_entries;
  std::vector<Entries> unsynced_changes;

  static void apply(const Entries& change, Entries& to) {
    for (const auto& [name, inode] : change) {
      to.erase(name);
      if (inode) to[name] = inode;
    }
  }
};

class MemoryFiles::Handle final : public ReadFile, public WriteFile {
 public:
  Handle(MemoryFiles& files, Path path, Ref inode)
      : files_(files), path_(std::move(path)), inode_(std::move(inode)) {}

  std::uint64_t size() const override { return inode_->data.size(); }

  std::size_t read(std::uint64_t offset, std::span<std::byte> out) const override {
    const auto lock = files_.begin("read", path_);
    return inode_->data.copy(reinterpret_cast<char*>(out.data()), out.size(),
                             std::min(offset, size()));
  }

  void append(std::span<const std::byte> bytes) override {
    const auto lock = files_.begin("append", path_);
    inode_->data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  void finish(std::uint64_t length) override {
    const auto lock = files_.begin("finish", path_);
    inode_->data.resize(std::min(length, size()));
  }

  void sync() override {
    const auto lock = files_.begin("sync", path_);
    if (!files_.ignores_sync || !files_.ignores_sync(path_)) inode_->synced_data = inode_->data;
  }

 private:
  MemoryFiles& files_;
  Path path_;
  Ref inode_;
};

MemoryFiles::MemoryFiles() : root_(std::make_shared<Inode>(Inode{true})) {}

std::unique_ptr<MemoryFiles> MemoryFiles::after_kill() const { return image({}); }

std::unique_ptr<MemoryFiles> MemoryFiles::after_power_cut(
    const std::function<bool()>& survives) const {
  return image(survives);
}

std::unique_ptr<MemoryFiles> MemoryFiles::image(const std::function<bool()>& survives) const {
  const std::lock_guard lock(mutex_);
  std::map<Ref, Ref> copies;
  std::function<Ref(const Ref&)> copy_of;
  const auto copy_all = [&](Entries entries) {
    for (auto& entry : entries) entry.second = entry.second ? copy_of(entry.second) : nullptr;
    return entries;
  };
  copy_of = [&](const Ref& inode) {
    Ref& copy = copies[inode];
    if (copy) return copy;
    copy = std::make_shared<Inode>(*inode);
    if (survives) {
      copy->data = inode->synced_data;
      for (const Entries& change : std::exchange(copy->unsynced_changes, {})) {
        if (survives()) Inode::apply(change, copy->synced_entries);
      }
      copy->entries = copy->synced_entries;
    }
    copy->entries = copy_all(copy->entries);
    copy->synced_entries = copy_all(copy->synced_entries);
    for (Entries& change : copy->unsynced_changes) change = copy_all(change);
    return copy;
  };
  auto files = std::make_unique<MemoryFiles>();
  files->root_ = copy_of(root_);
  return files;
}

std::unique_lock<std::mutex> MemoryFiles::begin(const std::string& operation, const Path& path) {
  if (before) before(operation, path);
  return std::unique_lock(mutex_);
}

MemoryFiles::Ref MemoryFiles::find(const Path& path) const {
  Ref inode = root_;
  for (const Path& name : path) {
    if (name.native() == "/") continue;
    const auto entry = inode->entries.find(name.native());
    if (entry == inode->entries.end()) return nullptr;
    inode = entry->second;
  }
  return inode;
}

MemoryFiles::Ref MemoryFiles::existing(const Path& path) const {
  if (Ref inode = find(path)) return inode;
  throw IoError("cannot find " + path.string(), ENOENT);
}

void MemoryFiles::change(const Path& folder, const Entries& change) {
  const Ref inode = existing(folder);
  Inode::apply(change, inode->entries);
  inode->unsynced_changes.push_back(change);
}

void MemoryFiles::add(const Path& path, const Ref& inode) {
  if (find(path)) throw IoError("cannot create " + path.string(), EEXIST);
  change(path.parent_path(), {{path.filename(), inode}});
}

std::string& MemoryFiles::contents(const Path& file) {
  const std::lock_guard lock(mutex_);
  return existing(file)->data;
}

std::vector<std::string> MemoryFiles::names(const Path& folder) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> result;
  for (const auto& entry : existing(folder)->entries) result.push_back(entry.first);
  return result;
}

FileSystem::Kind MemoryFiles::kind(const Path& path) {
  const auto lock = begin("kind", path);
  const Ref inode = find(path);
  return !inode ? Kind::absent : inode->is_folder ? Kind::folder : Kind::file;
}

std::vector<std::string> MemoryFiles::list(const Path& folder) {
  if (before) before("list", folder);
  return names(folder);
}

std::unique_ptr<ReadFile> MemoryFiles::open(const Path& file) {
  const auto lock = begin("open", file);
  return std::make_unique<Handle>(*this, file, existing(file));
}

std::unique_ptr<WriteFile> MemoryFiles::create(const Path& file, bool direct) {
  const auto lock = begin(direct ? "create_direct" : "create", file);
  const Ref inode = std::make_shared<Inode>();
  add(file, inode);
  return std::make_unique<Handle>(*this, file, inode);
}

void MemoryFiles::make_dir(const Path& folder) {
  const auto lock = begin("make_dir", folder);
  add(folder, std::make_shared<Inode>(Inode{true}));
}

void MemoryFiles::rename(const Path& from, const Path& to) {
  const auto lock = begin("rename", to);
  if (from.parent_path() != to.parent_path()) throw IoError("cannot move " + from.string(), EXDEV);
  const Ref victim = find(to);
  if (victim && !victim->entries.empty()) throw IoError("cannot replace " + to.string(), ENOTEMPTY);
  change(to.parent_path(), {{from.filename(), nullptr}, {to.filename(), existing(from)}});
}

void MemoryFiles::link(const Path& from, const Path& to) {
  const auto lock = begin("link", to);
  add(to, existing(from));
}

void MemoryFiles::remove(const Path& path) {
  const auto lock = begin("remove", path);
  if (!existing(path)->entries.empty()) throw IoError("cannot remove " + path.string(), ENOTEMPTY);
  change(path.parent_path(), {{path.filename(), nullptr}});
}

void MemoryFiles::sync_dir(const Path& folder) {
  const auto lock = begin("sync_dir", folder);
  if (ignores_sync && ignores_sync(folder)) return;
  const Ref inode = existing(folder);
  inode->synced_entries = inode->entries;
  inode->unsynced_changes.clear();
}

std::shared_ptr<void> MemoryFiles::lock(const Path& file) {
  const auto guard = begin("lock", file);
  if (!lock_.expired()) throw IoError("cannot lock " + file.string(), EWOULDBLOCK);
  auto held = std::make_shared<int>();
  lock_ = held;
  return held;
}

}  // namespace cairnn::ckpt::test
