#include "mirror/survey.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/names.h"

namespace cairnn::ckpt {
namespace {

/// The step of a folder such as "save_model/model-3" or "best_model/.model-3.replaced".
std::optional<std::int64_t> step_of_copy(const Path& folder) {
  if (folder.parent_path() != kRecentFolder && folder.parent_path() != kBestFolder) return {};
  const std::string name = folder.filename();
  return step_of(owner_of_sibling(name, kReplacedSuffix).value_or(name));
}

void apply_manifest(MirrorCopy& copy, const std::string& text) {
  copy.seal = text.empty() ? "empty" : text.substr(0, kSealBytes);
  try {
    const Manifest manifest = parse_manifest(text);
    const FileSizes listed = files_of(manifest);
    for (const auto& [name, size] : listed) {
      if (copy.files.contains(name) && copy.files.at(name) == size) continue;
      // As in a run folder, the loss of a replica's file is for the reader to weigh.
      if (!replica_of(name)) throw DamagedError(name + " is missing or has the wrong size");
      copy.lost_replicas[name] = size;
    }
    std::erase_if(copy.files, [&](const auto& file) { return !listed.contains(file.first); });
    copy.stored.save = manifest.record.save;
  } catch (const DamagedError& error) {
    copy.stored.damage = error.what();
  }
}

}  // namespace

std::string name_in_run(const Stored& stored) {
  return fmt::format("{}/{}", stored.in_best ? kBestFolder : kRecentFolder,
                     checkpoint_name(stored.step()));
}

std::string seal_of(FileSystem& files, const Path& checkpoint) {
  return start_of_file(files, checkpoint / kManifestName, kSealBytes);
}

FileSizes files_of(const Manifest& manifest) {
  FileSizes files = {{std::string(kManifestName), manifest.bytes - manifest.record.file_bytes()}};
  for (const StoredFile& file : manifest.record.files) files[file.name] = file.bytes;
  return files;
}

bool is_plain_path(const Path& name) {
  return std::ranges::all_of(name,
                             [](const Path& part) { return is_plain_file_name(part.native()); });
}

Survey Survey::of(Remote& remote, const FileNames& companions) {
  FileNames tops = companions;
  tops.insert(tops.end(), {kIdentityName, kWriterName, kSavedName, kLockName,
                           std::string(kRecentFolder), std::string(kBestFolder)});
  Survey survey;
  FileNames wanted;
  for (const auto& [name, size] : remote.list(tops)) {
    const Path path = name;
    const Path folder = path.parent_path();
    if (const auto step = step_of_copy(folder)) {
      MirrorCopy& copy = survey.copies[folder];
      copy.stored = {
          .path = folder, .save = {.step = *step}, .in_best = folder.parent_path() == kBestFolder};
      copy.files[path.filename()] = size;
      if (path.filename() == kManifestName) wanted.push_back(name);
    } else if (name == kIdentityName || name == kWriterName || name == kSavedName) {
      wanted.push_back(name);
    } else if (name == kLockName) {
      survey.is_run_folder = true;
    } else if (is_plain_path(path) && std::ranges::count(companions, path.begin()->native()) > 0) {
      survey.companions.push_back(name);
    }
  }
  const FileTexts texts = remote.read(wanted);
  if (texts.size() < wanted.size()) throw MirrorError("it changed while it was being read");
  for (const auto& [name, text] : texts) {
    if (name == kIdentityName) {
      survey.identity = Identity::parse(text);
    } else if (name == kWriterName) {
      survey.writer = text;
    } else if (name != kSavedName) {
      apply_manifest(survey.copies.at(Path(name).parent_path()), text);
    }
  }
  survey.has_had_checkpoints =
      survey.identity && texts.contains(kSavedName) && texts.at(kSavedName) == survey.identity->run;
  return survey;
}

bool Survey::has_checkpoints() const {
  return std::ranges::any_of(copies, [](const auto& one) { return !one.second.is_partial(); });
}

std::int64_t Survey::latest_step() const {
  const std::vector<Stored> order = resume_order(whole(false), whole(true));
  return order.empty() ? -1 : order.front().step();
}

bool Survey::has_all_of(const std::string& seal) const {
  return std::ranges::any_of(copies, [&](const auto& one) {
    return one.second.is_whole() && one.second.seal == seal && one.second.lost_replicas.empty();
  });
}

std::vector<Stored> Survey::listed(bool in_best) const {
  std::vector<Stored> found;
  for (const auto& [name, copy] : copies) {
    if (copy.is_partial() || copy.stored.in_best != in_best) continue;
    const auto namesake = copies.find(name_in_run(copy.stored));
    const bool is_spent_stand_in =
        namesake != copies.end() && namesake->first != name && namesake->second.is_whole();
    if (!is_spent_stand_in) found.push_back(copy.stored);
  }
  std::ranges::sort(found, {}, &Stored::step);
  return found;
}

std::vector<Stored> Survey::whole(bool in_best) const {
  std::vector<Stored> found = listed(in_best);
  std::erase_if(found, [](const Stored& stored) { return !stored.damage.empty(); });
  return found;
}

void Survey::require_owner(const std::string& mirror, const std::optional<std::string>& run) const {
  if (is_run_folder) {
    throw InputError(fmt::format(
        "{} is a run folder, which a mirror's pruning would harm; choose another place. If it is "
        "this run's mirror, and nothing trains in it, delete its {}",
        mirror, kLockName));
  }
  if (identity ? identity->run == run : copies.empty() && companions.empty()) return;
  if (identity) {
    throw InputError(fmt::format(
        "the mirror {} belongs to another run; give this run a mirror of its own, or resume that "
        "one in an empty folder",
        mirror));
  }
  throw InputError(fmt::format(
      "{} is no mirror of this run: it has {} but no readable {}; choose another place", mirror,
      copies.empty() ? companions.front() : copies.begin()->first, kIdentityName));
}

}  // namespace cairnn::ckpt
