// A mirror in a folder. A checkpoint comes and goes by one rename, as in a run folder, so that
// readers of the mirror meet no half of one. Only a stranger's file in its folder prevents that.

#include <fmt/core.h>

#include <algorithm>

#include "base/names.h"
#include "files/io.h"
#include "mirror/remote/remote.h"

namespace cairnn::ckpt {
namespace {

/// Beside the checkpoints, for the one that is coming or going.
constexpr std::string_view kTransitName = ".cairnn-transit";

class FolderRemote final : public Remote {
 public:
  FolderRemote(FileSystem& files, Path top, std::stop_token stop)
      : files_(files), top_(std::move(top)), stop_(std::move(stop)) {}

  FileSizes list(const FileNames& tops) override {
    require_mounted();
    FileSizes sizes;
    for (const std::string& name : tops) add_files(name, 1, sizes);
    return sizes;
  }

  FileTexts read(const FileNames& names) override {
    require_mounted();
    FileTexts texts;
    for (const std::string& name : names) {
      if (is_file(files_, top_ / name)) texts[name] = open_file(files_, top_ / name).text();
    }
    return texts;
  }

  void write(const FileTexts& texts) override {
    for (const auto& [name, text] : texts) {
      make_parent(top_ / name);
      replace_file(files_, top_ / name, text);
    }
  }

  void upload(const Path& local, const std::string& folder, const FileSizes& files) override {
    place(folder, files, [&](const std::string& name, const Path& to) { copy(local / name, to); });
  }

  void duplicate(const std::string& twin, const std::string& folder,
                 const FileSizes& files) override {
    place(folder, files, [&](const std::string& name, const Path& to) {
      try {
        files_.link(top_ / twin / name, to);
      } catch (const IoError&) {
        copy(top_ / twin / name, to);
      }
    });
  }

  void download(const std::string& folder, const Path& local, const FileSizes& files) override {
    for (const auto& [name, size] : files) copy(top_ / folder / name, local / name);
    sync_folder(files_, local);
  }

  void remove(const std::string& folder, const FileSizes& files) override {
    const Path path = top_ / folder;
    if (is_absent(files_, path)) return;
    const auto is_ours = [&](const std::string& name) { return files.contains(name); };
    if (std::ranges::all_of(names_in(files_, path), is_ours)) {
      const Path transit = cleared_transit(path);
      rename_path(files_, path, transit);
      sync_folder(files_, path.parent_path());
      return remove_folder(files_, transit);
    }
    if (is_ours(std::string(kManifestName))) remove_file(files_, path / kManifestName);
    sync_folder(files_, path);
    for (const auto& [name, size] : files) remove_file(files_, path / name);
  }

  void rename(const std::string& folder, const std::string& name) override {
    Path to = top_ / name;
    while (!is_absent(files_, to)) to += "0";
    rename_path(files_, top_ / folder, to);
    sync_folder(files_, to.parent_path());
  }

 private:
  /// Were the parents made too, a disk that is not mounted would pass for an empty mirror.
  void require_mounted() const {
    if (is_file(files_, top_)) {
      throw InputError(fmt::format("the mirror {} is a file, not a folder", top_.string()));
    }
    if (is_folder(files_, parent_of(top_))) return;
    throw MirrorError(
        fmt::format("there is no folder {}; mount it, or make it", parent_of(top_).string()));
  }

  void make_parent(const Path& path) const {
    require_mounted();
    make_dirs(files_, path.parent_path());
  }

  void add_files(const std::string& name, int depth, FileSizes& sizes) const {
    const Path path = top_ / name;
    if (is_file(files_, path)) {
      sizes[name] = open_file(files_, path).size();
    } else if (depth < kDepth) {
      for (const std::string& entry : names_in(files_, path)) {
        add_files(fmt::format("{}/{}", name, entry), depth + 1, sizes);
      }
    }
  }

  void copy(const Path& from, const Path& to) const {
    const Bytes source = open_file(files_, from);
    const auto file = files_.create(to, false);
    source.stream([&](std::span<const std::byte> piece) {
      if (stop_.stop_requested()) throw MirrorError("the copy was given up");
      file->append(piece);
    });
    file->finish(source.size());
    file->sync();
  }

  Path cleared_transit(const Path& checkpoint) const {
    Path transit = checkpoint.parent_path() / kTransitName;
    remove_folder(files_, transit);
    return transit;
  }

  void place(const std::string& folder, const FileSizes& files,
             const std::function<void(const std::string& name, const Path& to)>& bring) const {
    const Path path = top_ / folder;
    make_parent(path);
    const Path transit = cleared_transit(path);
    files_.make_dir(transit);
    try {
      for (const auto& [name, size] : files) bring(name, transit / name);
      sync_folder(files_, transit);
    } catch (const Error&) {
      try_to_delete([&] { remove_folder(files_, transit); });
      throw;
    }
    if (is_absent(files_, path)) {
      rename_path(files_, transit, path);
      return sync_folder(files_, path.parent_path());
    }
    for (const auto& [name, size] : files) {
      if (name != kManifestName) rename_path(files_, transit / name, path / name);
    }
    sync_folder(files_, path);
    rename_path(files_, transit / kManifestName, path / kManifestName);
    sync_folder(files_, path);
    remove_folder(files_, transit);
  }

  FileSystem& files_;
  const Path top_;
  const std::stop_token stop_;
};

}  // namespace

std::unique_ptr<Remote> open_folder_remote(FileSystem& files, const Path& top,
                                           std::stop_token stop) {
  return std::make_unique<FolderRemote>(files, top, std::move(stop));
}

}  // namespace cairnn::ckpt
