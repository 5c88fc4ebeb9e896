// How a writer keeps to its own folder.
//
// Invariant: no change reaches a folder other than the one that was opened. On the system's files
// the descriptors see to that, whatever the timing. The check before each change does the rest: it
// stops a writer whose work nobody would find under the path. A FileSystem of the user's has only
// paths, so there the check is all, and it knows the folder by a token that it leaves inside.

#include "files/held_files.h"

#include <fmt/core.h>

#include <random>
#include <utility>

#include "files/io.h"

namespace cairnn::ckpt {
namespace {

constexpr std::string_view kTokenName = ".writer";

}  // namespace

HeldFiles::HeldFiles(FileSystem& files, Path folder)
    : system_(&files == &system_files() ? std::make_unique<SystemFiles>() : nullptr),
      files_(system_ ? *system_ : files),
      folder_(std::move(folder)) {
  hold({folder_});
}

void HeldFiles::hold(Part part) {
  // Once lost, it must not point into a list that grows.
  check();
  if (system_) retry_stale([&] { system_->pin(part.path); });
  parts_.push_back(std::move(part));
}

void HeldFiles::hold_lock(const Path& file) {
  if (system_) return hold({file, true});
  std::random_device random;
  token_ = fmt::format("{:08x}{:08x}\n", random(), random());
  try {
    replace_file(files_, folder_ / kTokenName, token_, Fsync::no);
  } catch (const IoError&) {
    return;  // A full disk must not keep a run from being read.
  }
  hold({folder_ / kTokenName, true});
}

bool HeldFiles::is_lost(std::size_t part) {
  const auto& [path, is_lock] = parts_[part];
  if (system_) {
    // Scratch disks are cleared of old files, and a lock that is only gone lets nobody in yet.
    const SystemFiles::PinState state = system_->pin_state(part);
    return is_lock ? state == SystemFiles::PinState::replaced
                   : state != SystemFiles::PinState::same;
  }
  try {
    return is_lock ? read_small_file(files_, path) != token_ : !is_folder(files_, path);
  } catch (const Error&) {
    return false;
  }
}

bool HeldFiles::lost() {
  for (std::size_t part = 0; part < parts_.size() && lost_part_ == nullptr; ++part) {
    if (is_lost(part)) lost_part_ = &parts_[part];
  }
  return lost_part_ != nullptr;
}

void HeldFiles::check() {
  if (!lost()) return;
  throw FolderLostError(fmt::format(
      "{} was deleted, moved or replaced while this run was writing to {}, so the run has stopped "
      "writing; to go on, resume it from wherever its checkpoints are now",
      lost_part_.load()->path.string(), lost_part_ == &parts_.front() ? "it" : folder_.string()));
}

FileSystem& HeldFiles::checked(const Path& changed) {
  // A scratch folder got its name by a checked change, and a look may be a call over a network.
  const std::string parent = changed.parent_path().filename();
  const bool is_scratch =
      owner_of_sibling(parent, kStagingSuffix) || owner_of_sibling(parent, kTrashSuffix);
  if (!is_scratch || lost_part_ != nullptr) check();
  return files_;
}

HeldFolder::HeldFolder(const Path& folder)
    : files_(std::make_shared<HeldFiles>(system_files(), folder.empty() ? "." : trimmed(folder))) {}
HeldFolder::HeldFolder(std::shared_ptr<HeldFiles> files) : files_(std::move(files)) {}

const Path& HeldFolder::path() const { return files_->folder(); }
bool HeldFolder::lost() const { return files_->lost(); }
void HeldFolder::check() const { files_->check(); }
FileSystem& HeldFolder::files() const { return *files_; }
int HeldFolder::descriptor() const { return files_->descriptor(); }

}  // namespace cairnn::ckpt
