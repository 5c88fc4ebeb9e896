// Finds the foreign checkpoints in a folder, which a writer may be changing meanwhile.

#include <algorithm>
#include <span>
#include <utility>

#include "base/names.h"
#include "foreign/folders/checkpoint_folder.h"
#include "foreign/formats.h"
#include "foreign/listing/listing.h"
#include "format/native_folder.h"

namespace cairnn::ckpt {

bool ForeignListing::is_ours_or_gone(const Path& path) const {
  try {
    // An empty folder is ours only by its name.
    const bool could_be = step_of(path.filename().native()) || !names_in(*files_, path).empty();
    if (could_be && may_be_native(*files_, path)) return true;
    return is_moving_or_native(*files_, path);
  } catch (const IoError&) {
    return false;
  }
}

void ForeignListing::consider_all_in(const Path& place) {
  const std::size_t first = entries_.size();
  listed_names_[place];
  for (const std::string& name : names_with_shards_joined(*files_, place)) {
    if (!is_unfinished_name(name)) consider(place / name);
  }
  add_failed_saves(place, first);
}

/// What is named like the entries from `first` on is one of them, however little is left in it.
void ForeignListing::add_failed_saves(const Path& place, std::size_t first) {
  if (first == entries_.size()) return;
  std::set<std::string> patterns;
  for (const Entry& entry : std::span(entries_).subspan(first)) {
    patterns.insert(without_numbers(entry.info.path.lexically_relative(place).begin()->native()));
  }
  for (const std::string& name : names_with_shards_joined(*files_, place)) {
    if (listed_names_[place].contains(name) || !patterns.contains(without_numbers(name))) continue;
    add_failed_save(place / name);
  }
}

void ForeignListing::add_failed_save(const Path& path) {
  try {
    const FileSystem::Kind kind = kind_of(*files_, path);
    if (kind == FileSystem::Kind::file) add(path);
    if (kind != FileSystem::Kind::folder ||
        !std::ranges::all_of(names_in(*files_, path), is_unfinished_name)) {
      return;
    }
  } catch (const IoError&) {
    return add(path);
  }
  if (is_ours_or_gone(path)) return;
  const Age age(name_of(path));
  const std::string damage = path.string() + " has no finished file, as after a save that failed";
  entries_.push_back({{.path = path, .step = age.step, .damage = damage}, age});
  note_listed(path);
}

void ForeignListing::consider(const Path& path) {
  const std::string name = path.filename().string();
  try {
    const FileSystem::Kind kind = kind_of(*files_, path);
    if (kind == FileSystem::Kind::folder) consider_subfolder(path);
    if (kind == FileSystem::Kind::file) consider_file(path);
    if (kind == FileSystem::Kind::absent && parse_shard_name(name)) add(path);
  } catch (const IoError&) {
    // Opening it fails in the same way, and that is recorded.
    if (is_meant_as_checkpoint(name) || is_trainer_save_name(name)) add(path);
  } catch (const DamagedError&) {
    return;  // its writer has just pruned it
  }
}

void ForeignListing::consider_file(const Path& path) {
  const std::string name = path.filename().string();
  const Path prefix = Path(path).replace_extension();
  if (path.extension().string().starts_with(".data-")) {
    // Without its index it is damaged. With it, it is listed by that.
    note_listed(path);
    if (is_absent(*files_, prefix.string() + ".index")) add(path, prefix.filename());
    return;
  }
  if (path.extension() == ".index") {
    // A run that is continued in place gains folders of ours under the bundles' prefixes. Such a
    // path means the folder, so the bundle then goes by its index.
    const bool is_taken = is_folder(*files_, prefix);
    note_listed(path);
    return add(is_taken ? path : prefix, prefix.filename());
  }
  if (is_meant_as_checkpoint(name)) return add(path);
  const FileFormat format = detect_format(open_file(*files_, path), path);
  if (format == FileFormat::torch_zip) add(path, name, /*certain=*/false);
  if (format == FileFormat::safetensors || format == FileFormat::torch_legacy ||
      format == FileFormat::tensorflow_v1) {
    add(path);
  }
}

void ForeignListing::consider_subfolder(const Path& path) {
  if (is_ours_or_gone(path)) return note_listed(path);
  const std::size_t before = entries_.size();
  const bool is_one = is_one_foreign_checkpoint(*files_, path);
  if (is_one) {
    add(path);
  } else if (!counters_in_name(path.filename().string()).empty() && parent_of(path) == folder_) {
    // Such as "epoch_3/model.safetensors".
    const std::vector<std::string> inside = names_in(*files_, path);
    const auto usual = std::ranges::max_element(inside, {}, model_preference);
    if (usual != inside.end() && model_preference(*usual) > 0) add(path / *usual);
  }
  if (keep_entries_of(path, before) && !is_one) places_.push_back(path);
}

/// Whether `subfolder` gave the entries from `first` on, and they stand. A fast writer of ours can
/// have hidden its marks from the first look.
bool ForeignListing::keep_entries_of(const Path& subfolder, std::size_t first) {
  if (entries_.size() == first) return false;
  note_listed(subfolder);
  if (is_ours_or_gone(subfolder)) entries_.erase(entries_.begin() + first, entries_.end());
  return entries_.size() > first;
}

/// Such as "epoch_3", with "net.pt" in it. Beside checkpoints, it may as well hold predictions.
void ForeignListing::enter_subfolders_of_saves() {
  for (const std::string& name : names_in(*files_, folder_)) {
    const Path path = folder_ / name;
    if (is_unfinished_name(name) || !names_a_numbered_save(name) ||
        listed_names_[folder_].contains(name)) {
      continue;
    }
    const std::size_t before = entries_.size();
    try {
      consider_all_in(path);
    } catch (const IoError&) {
      add(path);  // which records the failure
      continue;
    }
    if (keep_entries_of(path, before)) places_.push_back(path);
  }
  add_failed_saves(folder_, 0);
  sort_by_age();
}

/// `name` is the one that may say its age. Unless it is `certain` to be a checkpoint, what cannot
/// be read as one is not listed.
void ForeignListing::add(const Path& path, const std::string& name, bool certain) {
  const Path place = parent_of(path);
  const bool is_nested = place != folder_ && parent_of(place) == folder_;
  const Path full_name = is_nested ? place.filename() / name : Path(name);
  Entry entry{{.path = path}, Age(full_name)};
  std::set<std::string>& listed = listed_names_[place];
  listed.insert(name + ".meta");  // TensorFlow's graph
  const Extension extension = extension_kind(name);
  if (extension == Extension::arrays || extension == Extension::unread)
    entry.relevance = Relevance::auxiliary;
  if (is_training_state_name(name)) entry.relevance = Relevance::training_state;
  try {
    const std::unique_ptr<Source> source = open_foreign_checkpoint(*files_, path);
    if (!source) return;
    const Contents& contents = source->contents();
    if (path.filename() == name) listed.insert(contents.files.begin(), contents.files.end());
    if (contents.tensors.empty() &&
        std::ranges::none_of(contents.left_out, &LeftOut::may_hold_tensors)) {
      without_tensors_.push_back({full_name, "it holds no tensors", false});
      listed.insert(name);
      return;
    }
    entry.info.bytes = contents.bytes;
    entry.age.note_contents(*source);
  } catch (const DamagedError& error) {
    entry.info.damage = error.what();
  } catch (const InputError& error) {
    if (!certain) return;
    entry.info.damage = error.what();
    entry.info.other_format = extension == Extension::unread;
  } catch (const IoError& error) {
    entry.info.damage = error.what();
    entry.io_error = std::current_exception();
  }
  entry.info.step = entry.age.step;
  listed.insert(name);
  entries_.push_back(std::move(entry));
}

}  // namespace cairnn::ckpt
