// A mirror that the rclone program reaches. It finds its credentials itself, and of what it prints
// only the last error is passed on.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/names.h"
#include "base/text.h"
#include "files/io.h"
#include "mirror/remote/remote.h"

namespace cairnn::ckpt {
namespace {

constexpr int kFolderNotFound = 3;  // one of rclone's exit codes

/// The mirror does its own retrying, with whatever is the newest by then.
constexpr const char* kRcloneFlags[] = {"--ask-password=false", "--retries=1",
                                        "--low-level-retries=3", "--contimeout=20s",
                                        "--timeout=1m"};

/// A temporary folder, through which small files pass.
class Tray {
 public:
  Tray() {
    std::string name = std::filesystem::temp_directory_path() / "cairnn-mirror-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw IoError("cannot make " + name, errno);
    path_ = absolute(Path(name));
  }
  ~Tray() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }
  Tray(const Tray&) = delete;
  Tray& operator=(const Tray&) = delete;

  const Path& path() const { return path_; }

 private:
  Path path_;
};

/// The last entry of its log, on one line, without the time and without the queries of URLs, where
/// some services have their signatures.
std::string cause_in(std::string_view log) {
  constexpr std::string_view kTime = "2000/01/01 00:00:00 ";
  constexpr std::size_t kLongest = 400;
  std::string cause;
  while (!log.empty()) {
    const std::string_view line = without_blanks(take_line(log));
    const bool starts_entry = line.size() > kTime.size() && line[4] == '/' && line[13] == ':';
    if (starts_entry) cause.clear();
    if (!cause.empty()) cause += ' ';
    cause += line.substr(starts_entry ? kTime.size() : 0);
  }
  for (std::size_t at = 0; (at = cause.find('?', at)) != std::string::npos;) {
    cause.erase(at, cause.find_first_of("\" ", at) - at);
  }
  // The root cause comes last.
  if (cause.size() > kLongest) cause.replace(0, cause.size() - kLongest, "...");
  return valid_utf8(cause);
}

FileNames all_but_manifest(const FileSizes& files) {
  FileNames names;
  for (const auto& [name, size] : files) {
    if (name != kManifestName) names.push_back(name);
  }
  return names;
}

void sync_written(const Path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const bool is_synced = descriptor >= 0 && fsync(descriptor) == 0;
  const int cause = errno;
  close(descriptor);
  if (!is_synced) throw IoError("rclone did not leave " + file.string() + " whole", cause);
}

class RcloneRemote final : public Remote {
 public:
  RcloneRemote(Program rclone, std::string top, std::stop_token stop)
      : rclone_(std::move(rclone)), top_(std::move(top)), stop_(std::move(stop)) {}

  FileSizes list(const FileNames& tops) override {
    Words flags = {"--recursive", fmt::format("--max-depth={}", kDepth)};
    for (const std::string& name : tops) {
      flags.insert(flags.end(), {"--include=/" + name, "--include=/" + name + "/**"});
    }
    return sizes_in(top_, std::move(flags));
  }

  FileTexts read(const FileNames& names) override {
    FileTexts texts;
    if (names.empty()) return texts;
    const Tray tray;
    copy(top_, tray.path(), names, kFolderNotFound);
    for (const std::string& name : names) {
      const Path file = tray.path() / name;
      if (is_file(system_files(), file)) texts[name] = open_file(system_files(), file).text();
    }
    return texts;
  }

  void write(const FileTexts& texts) override {
    const Tray tray;
    FileNames names;
    for (const auto& [name, text] : texts) {
      create_directories((tray.path() / name).parent_path());
      write_small_file(system_files(), tray.path() / name, text);
      names.push_back(name);
    }
    copy(tray.path(), top_, names);
  }

  void upload(const Path& local, const std::string& folder, const FileSizes& files) override {
    transfer(local, at(folder), files);
  }

  void duplicate(const std::string& twin, const std::string& folder,
                 const FileSizes& files) override {
    transfer(at(twin), at(folder), files);
  }

  void download(const std::string& folder, const Path& local, const FileSizes& files) override {
    FileNames names = all_but_manifest(files);
    names.emplace_back(kManifestName);
    copy(at(folder), local, names);
    for (const std::string& name : names) sync_written(local / name);
    sync_folder(system_files(), local);
  }

  void remove(const std::string& folder, const FileSizes& files) override {
    if (const std::string manifest(kManifestName); files.contains(manifest)) {
      run_on({manifest}, {"delete"}, {at(folder)}, kFolderNotFound);
    }
    run_on(all_but_manifest(files), {"delete"}, {at(folder)}, kFolderNotFound);
    remove_if_empty(folder);
  }

  void rename(const std::string& folder, const std::string& name) override {
    run({"move", fmt::format("--exclude=/{}", kManifestName)}, {at(folder), at(name)});
    run_on({std::string(kManifestName)}, {"move"}, {at(folder), at(name)});
    remove_if_empty(folder);
  }

 private:
  using Words = std::vector<std::string>;

  std::string at(const std::string& name) const {
    return top_ + (top_.ends_with(':') || top_.ends_with('/') ? "" : "/") + name;
  }

  ChildOutcome attempt(Words words, const Words& places, std::string_view input = {}) const {
    words.insert(words.end(), std::begin(kRcloneFlags), std::end(kRcloneFlags));
    words.emplace_back("--");
    words.insert(words.end(), places.begin(), places.end());
    return run_child(rclone_, std::move(words), input, stop_);
  }

  /// Returns its output, which is nothing after the exit code `harmless`.
  std::string run(Words words, const Words& places, std::string_view input = {},
                  int harmless = 0) const {
    const ChildOutcome outcome = attempt(std::move(words), places, input);
    if (outcome.exit_code == 0) return outcome.out;
    if (outcome.exit_code == harmless) return {};
    const std::string cause = cause_in(outcome.err);
    throw MirrorError(cause.empty() ? fmt::format("rclone exited with {}", outcome.exit_code)
                                    : "rclone: " + cause);
  }

  /// rclone passes over a name that it does not find.
  void run_on(const FileNames& names, Words words, const Words& places, int harmless = 0) const {
    std::string lines;
    for (const std::string& name : names) lines += name + '\n';
    words.insert(words.end(), {"--files-from-raw=-", "--no-traverse"});
    if (!names.empty()) run(std::move(words), places, lines, harmless);
  }

  void copy(const std::string& from, const std::string& to, const FileNames& names,
            int harmless = 0) const {
    run_on(names, {"copy", "--ignore-times"}, {from, to}, harmless);
  }

  FileSizes sizes_in(const std::string& place, Words flags = {}) const {
    flags.insert(flags.begin(), {"lsjson", "--files-only", "--no-modtime", "--no-mimetype"});
    const std::string listing = run(std::move(flags), {place}, {}, kFolderNotFound);
    FileSizes sizes;
    try {
      for (const auto& file : nlohmann::json::parse(listing.empty() ? "[]" : listing)) {
        sizes[file.at("Path")] = file.at("Size");
      }
    } catch (const nlohmann::json::exception&) {
      throw MirrorError("rclone's listing is not the JSON that was asked for");
    }
    return sizes;
  }

  void transfer(const std::string& from, const std::string& to, const FileSizes& files) const {
    const FileNames names = all_but_manifest(files);
    copy(from, to, names);
    const FileSizes arrived = sizes_in(to);
    for (const std::string& name : names) {
      if (arrived.contains(name) && arrived.at(name) == files.at(name)) continue;
      throw MirrorError(fmt::format("{}/{} did not arrive whole", to, name));
    }
    run({"copyto", "--ignore-times"},
        {fmt::format("{}/{}", from, kManifestName), fmt::format("{}/{}", to, kManifestName)});
  }

  /// Only some remotes have real folders, and one with a stranger's file must stay.
  void remove_if_empty(const std::string& folder) const { attempt({"rmdir"}, {at(folder)}); }

  const Program rclone_;
  const std::string top_;
  const std::stop_token stop_;
};

}  // namespace

std::unique_ptr<Remote> open_rclone_remote(const Program& rclone, const std::string& top,
                                           std::stop_token stop) {
  return std::make_unique<RcloneRemote>(rclone, top, std::move(stop));
}

}  // namespace cairnn::ckpt
