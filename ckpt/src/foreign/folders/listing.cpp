// A folder of other programs' checkpoints has no manifest, so which is the latest, and whether two
// files are two checkpoints or two parts of one, has to be inferred. The invariant: a file is
// passed over in silence only if there is evidence that it is an older save of the one taken, or
// that it holds no tensors.

#include "foreign/folders/listing.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "catalog.h"
#include "foreign/folders/checkpoint_folder.h"
#include "foreign/folders/joined_source.h"
#include "foreign/folders/shards.h"
#include "foreign/folders/trainer_state.h"
#include "foreign/folders/unread_files.h"
#include "foreign/formats.h"
#include "names.h"
#include "state_file.h"

namespace cairnn::ckpt {
namespace {

/// Orders "epoch_9" before "epoch_10".
std::string with_padded_numbers(std::string_view name) {
  std::string padded;
  while (!name.empty()) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits > 0 && digits < 20) padded.append(20 - digits, '0');
    padded += name.substr(0, std::max<std::size_t>(digits, 1));
    name.remove_prefix(std::max<std::size_t>(digits, 1));
  }
  return padded;
}

/// A recorded path is often that of another machine, Windows included.
std::string last_name_in(const std::string& path) {
  return path.substr(path.find_last_of("/\\") + 1);
}

template <typename T>
const T* trainer_value(const std::map<std::string, Scalar>& state, const char* key) {
  const auto found = state.find(std::string(kTrainerStateScope) + key);
  return found == state.end() ? nullptr : std::get_if<T>(&found->second);
}

int preference_of(const CheckpointInfo& info) {
  return model_preference(info.path.filename().string());
}

/// Such as "model.safetensors" and "pytorch_model.bin".
bool are_copies(const CheckpointInfo& a, const CheckpointInfo& b) {
  return preference_of(a) > 0 && preference_of(b) > 0 &&
         a.path.parent_path() == b.path.parent_path();
}

bool is_trainer_save(const CheckpointInfo& info) {
  return is_trainer_save_name(info.path.filename().string());
}

bool is_ours_or_gone(FileSystem& files, const Path& path) {
  try {
    // An empty folder is ours only by its name.
    const bool could_be = step_of(path.filename().native()) || !names_in(files, path).empty();
    if (could_be && may_be_native(files, path)) return true;
    return is_moving_or_native(files, path);
  } catch (const IoError&) {
    return false;
  }
}

}  // namespace

ForeignListing::ForeignListing(FileSystem& files, Path folder)
    : files_(&files), folder_(std::move(folder)) {
  if (is_checkpoint_folder(files, folder_)) {
    add(folder_, folder_.filename(), true);
    return;
  }
  places_.push_back(folder_);
  consider_all_in(folder_);
  sort_by_age();
  follow_state_file();
  follow_trainer_state();
  mark_guesses();
}

void ForeignListing::consider_all_in(const Path& folder) {
  std::vector<std::string> names = names_with_shards_joined(*files_, folder);
  std::erase_if(names, is_unfinished_name);
  const std::set<std::string>& listed = listed_names_[folder];
  const std::size_t first = entries_.size();
  for (const std::string& name : names) consider(folder / name);
  // What is named like the saves beside it is one of them, however little is left in it.
  std::set<std::string> patterns;
  for (std::size_t i = first; i < entries_.size(); ++i) {
    patterns.insert(
        without_numbers(entries_[i].info.path.lexically_relative(folder).begin()->native()));
  }
  for (const std::string& name : names) {
    if (listed.contains(name) || !patterns.contains(without_numbers(name))) continue;
    add_failed_save(folder / name);
  }
}

void ForeignListing::add_failed_save(const Path& path) {
  try {
    const FileSystem::Kind kind = kind_of(*files_, path);
    if (kind == FileSystem::Kind::file) add(path, path.filename(), true);
    if (kind != FileSystem::Kind::folder ||
        !std::ranges::all_of(names_in(*files_, path), is_unfinished_name)) {
      return;
    }
  } catch (const IoError&) {
    return add(path, path.filename(), true);
  }
  if (is_ours_or_gone(*files_, path)) return;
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
    if (kind == FileSystem::Kind::absent && parse_shard_name(name)) add(path, name, true);
  } catch (const IoError&) {
    // Opening it fails in the same way, and that is recorded.
    if (is_meant_as_checkpoint(name) || is_trainer_save_name(name)) add(path, name, true);
  } catch (const DamagedError&) {
    return;  // its writer has just pruned it
  }
}

void ForeignListing::consider_file(const Path& path) {
  const std::string name = path.filename().string();
  if (path.extension().string().starts_with(".data-")) {
    const Path prefix = Path(path).replace_extension();
    // Without its index it is damaged. With it, it is listed by that.
    note_listed(path);
    if (kind_of(*files_, prefix.string() + ".index") == FileSystem::Kind::absent) {
      add(path, prefix.filename(), true);
    }
    return;
  }
  if (path.extension() == ".index") {
    // A run that is continued in place gains folders of ours under the bundles' prefixes. Such a
    // path means the folder, so the bundle then goes by its index.
    const Path prefix = Path(path).replace_extension();
    const bool is_taken = kind_of(*files_, prefix) == FileSystem::Kind::folder;
    note_listed(path);
    return add(is_taken ? path : prefix, prefix.filename(), true);
  }
  if (is_meant_as_checkpoint(name)) return add(path, name, true);
  // A numbered subfolder may as well hold thousands of samples.
  if (parent_of(path) != folder_ && extension_kind(name) == Extension::other) return;
  const FileFormat format = detect_format(Bytes(std::make_shared<InputFile>(*files_, path)), path);
  if (format == FileFormat::torch_zip) add(path, name, false);
  if (format == FileFormat::safetensors || format == FileFormat::torch_legacy ||
      format == FileFormat::tensorflow_v1) {
    add(path, name, true);
  }
}

void ForeignListing::consider_subfolder(const Path& path) {
  if (is_ours_or_gone(*files_, path)) return note_listed(path);
  const std::string name = path.filename().string();
  const std::size_t before = entries_.size();
  const bool is_one = is_checkpoint_folder(*files_, path);
  if (is_one) {
    add(path, name, true);
  } else if (!counters_in_name(name).empty() && parent_of(path) == folder_) {
    consider_numbered_subfolder(path);  // only one level down, since links can make a cycle
  }
  if (entries_.size() == before) return;
  note_listed(path);
  // A fast writer of ours can have hidden its marks from the first look.
  if (is_ours_or_gone(*files_, path)) {
    entries_.erase(entries_.begin() + before, entries_.end());
  } else if (!is_one) {
    places_.push_back(path);
  }
}

/// Such as "epoch_3", with "model.pt" in it.
void ForeignListing::consider_numbered_subfolder(const Path& path) {
  const std::vector<std::string> inside = names_in(*files_, path);
  const auto usual = std::ranges::max_element(inside, {}, model_preference);
  if (usual == inside.end() || model_preference(*usual) == 0) return consider_all_in(path);
  add(path / *usual, *usual, true);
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
    entry.rank = Rank::auxiliary;
  if (is_training_state_name(name)) entry.rank = Rank::training_state;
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

void ForeignListing::sort_by_age() {
  // A Trainer leaves its final model beside the folders of its saves.
  const bool has_saves = std::ranges::any_of(entries_, is_trainer_save, &Entry::info);
  const auto likely_order = [&](const Entry& entry) {
    const int preference = preference_of(entry.info);
    return std::tuple(has_saves && preference > 0, entry.info.step.value_or(-1), entry.rank,
                      preference, with_padded_numbers(entry.info.path.string()));
  };
  std::ranges::sort(entries_, {}, likely_order);
  // The evidence is only a partial order, which a library's sort may not be given.
  for (auto next = entries_.begin(); next != entries_.end(); ++next) {
    if (next == entries_.begin() || std::is_lt(compare_ages(next[-1].age, next->age))) continue;
    const auto newer = std::find_if(entries_.begin(), next, [&](const Entry& entry) {
      return std::is_lt(compare_ages(next->age, entry.age));
    });
    std::rotate(newer, next, next + 1);
  }
}

void ForeignListing::follow_state_file() {
  const std::optional<StateFile> state = read_state_file(*files_, folder_ / kStateName);
  if (!state) return;
  const std::string name = last_name_in(state->latest);
  const auto latest = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.info.path.filename() == name; });
  if (latest != entries_.end()) {
    latest->is_declared = true;
    latest->rank = Rank::model;
    std::rotate(latest, latest + 1, entries_.end());
  } else if (entries_.empty() && name != state->latest) {
    const Path elsewhere = folder_ / state->latest;
    consider(elsewhere.string() + ".index");
    if (entries_.empty() && kind_of(*files_, elsewhere) == FileSystem::Kind::file)
      consider(elsewhere);
  } else {
    lost_latest_ = name;
  }
}

/// Each save records the best so far, so the newest whole one knows the run's.
void ForeignListing::follow_trainer_state() {
  const auto newest = std::find_if(entries_.rbegin(), entries_.rend(), [](const Entry& entry) {
    return entry.info.damage.empty() && is_trainer_save(entry.info);
  });
  if (newest == entries_.rend()) return;
  const auto state = read_trainer_state(*files_, newest->info.path);
  const auto* best = trainer_value<std::string>(state, "best_model_checkpoint");
  for (Entry& entry : entries_) {
    if (best == nullptr || entry.info.path.filename() != last_name_in(*best)) continue;
    entry.info.best = true;
    if (const auto* metric = trainer_value<double>(state, "best_metric"))
      entry.info.metric = *metric;
  }
}

void ForeignListing::mark_guesses() {
  const Rank rank = top_rank();
  const Entry* before = nullptr;
  for (Entry& entry : entries_) {
    if (entry.rank != rank) continue;
    entry.info.order_is_guess = before != nullptr && !entry.is_declared &&
                                !are_copies(before->info, entry.info) &&
                                !std::is_lt(compare_ages(before->age, entry.age));
    before = &entry;
  }
}

ForeignListing::Rank ForeignListing::top_rank() const {
  return entries_.empty() ? Rank::model
                          : std::ranges::max_element(entries_, {}, &Entry::rank)->rank;
}

std::vector<CheckpointInfo> ForeignListing::all() const {
  std::vector<CheckpointInfo> infos;
  infos.reserve(entries_.size());
  for (const Entry& entry : entries_) infos.push_back(entry.info);
  return infos;
}

std::vector<CheckpointInfo> ForeignListing::unread() const {
  std::vector<CheckpointInfo> infos;
  for (const Path& place : places_) {
    for (const LeftOut& one : unlisted_in(place, nullptr)) {
      infos.push_back({.path = folder_ / one.name, .damage = one.reason, .other_format = true});
    }
  }
  return infos;
}

std::vector<CheckpointInfo> ForeignListing::candidates(bool prefer_best) const {
  const Rank rank = top_rank();
  std::vector<CheckpointInfo> infos;
  bool has_whole = false;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    if (entry->rank != rank) continue;
    if (entry->io_error && !has_whole) std::rethrow_exception(entry->io_error);
    has_whole = has_whole || entry->info.damage.empty();
    infos.push_back(entry->info);
  }
  // A Trainer's final model is the one that it was told to end with.
  if (prefer_best && !infos.empty() && preference_of(infos.front()) == 0) {
    std::stable_partition(infos.begin(), infos.end(), [](const auto& info) { return info.best; });
  }
  return infos;
}

std::vector<LeftOut> ForeignListing::not_older_than(const Entry& taken, const Warn& warn) const {
  const std::string taken_name = name_of(taken.info.path);
  std::vector<LeftOut> others;
  const Entry* rival = nullptr;
  // Of another model's saves, the newest stands for all.
  std::map<std::string, const Entry*> newest_of_series{{taken.age.series, &taken}};
  for (auto other = entries_.rbegin(); other != entries_.rend(); ++other) {
    if (&*other == &taken) continue;
    const std::partial_ordering age = compare_ages(other->age, taken.age);
    const bool is_peer = other->rank == taken.rank;
    const Entry& newest = *newest_of_series.emplace(other->age.series, &*other).first->second;
    if (std::is_lt(age) && (!is_peer || std::is_lt(compare_ages(other->age, newest.age)))) continue;
    // A newer one that was not taken is damaged, which the caller has said, or is not the best.
    if (is_peer && std::is_gt(age) && &*other > &taken) continue;
    if (!rival && is_peer && !std::is_lt(age) && !are_copies(other->info, taken.info))
      rival = &*other;
    if (is_trainer_save(other->info)) continue;  // it is no part of another
    others.push_back({name_of(other->info.path),
                      fmt::format("it lies beside {}, and may belong to the same checkpoint; name "
                                  "the file that you mean",
                                  taken_name)});
  }
  std::ranges::reverse(others);
  if (rival != nullptr) {
    emit(warn, fmt::format("the order of the checkpoints in {} is a guess: taking {}, though "
                           "nothing shows that it is newer than {}; name the one that you mean",
                           folder_.string(), taken_name, name_of(rival->info.path).string()));
  }
  return others;
}

/// What is no entry and may hold tensors, but for what is known to have no bearing on `taken`.
std::vector<LeftOut> ForeignListing::unlisted_in(const Path& place, const Entry* taken) const {
  std::vector<LeftOut> unlisted;
  for (const std::string& name : names_with_shards_joined(*files_, place)) {
    if (is_unfinished_name(name) || listed_names_.at(place).contains(name)) continue;
    const Path full_name = name_of(place / name);
    const Age age(full_name);
    // A Trainer's save has all its parts inside.
    const bool is_apart =
        taken != nullptr && (std::is_lt(compare_ages(age, taken->age)) ||
                             (is_trainer_save(taken->info) && age.counters.empty()));
    if (is_apart || !may_hold_tensors(*files_, place / name) ||
        is_ours_or_gone(*files_, place / name)) {
      continue;
    }
    unlisted.push_back(
        {full_name,
         "it may hold tensors, but is none of the folder's checkpoints; name it to read it"});
  }
  return unlisted;
}

std::unique_ptr<Source> ForeignListing::account_for_others(std::unique_ptr<Source> chosen,
                                                           const Path& path,
                                                           const Warn& warn) const {
  const auto taken =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.info.path == path; });
  if (taken == entries_.end() || taken->is_declared || path == folder_) return chosen;
  if (!lost_latest_.empty()) {
    emit(warn,
         fmt::format("{} calls {} the latest, but that is not there; taking {}",
                     (folder_ / kStateName).string(), lost_latest_, path.filename().string()));
  }
  std::vector<LeftOut> others = not_older_than(*taken, warn);
  // A model under one of the fixed names has its folder to itself.
  const bool owns_folder = preference_of(taken->info) > 0;
  const Path home = parent_of(path);
  for (const Path& place : places_) {
    if (place == home ? owns_folder : place != folder_) continue;
    std::ranges::copy(unlisted_in(place, &*taken), std::back_inserter(others));
  }
  if (others.empty() && !owns_folder) return chosen;
  SourceJoiner joiner(*files_, chosen->contents().path);
  joiner.add_whole(std::move(chosen));
  joiner.leave_out(others);
  if (owns_folder) {
    if (home == folder_) joiner.leave_out(without_tensors_);
    joiner.add_rest_of(home, listed_names_.at(home), "it is no part that cairnn reads");
  }
  return std::move(joiner).finish();
}

}  // namespace cairnn::ckpt
