// A folder of other programs' checkpoints has no manifest, so which is the latest has to be
// inferred. listing_search.cpp finds them, and listing_left_out.cpp reports all that is not taken.
// Invariant: an order that no contents, names or state file prove is marked as a guess.

#include "foreign/listing/listing.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/names.h"
#include "foreign/folders/checkpoint_folder.h"
#include "foreign/folders/trainer_state.h"
#include "format/state_file.h"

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

}  // namespace

ForeignListing::ForeignListing(FileSystem& files, Path folder)
    : files_(&files), folder_(std::move(folder)) {
  if (is_one_foreign_checkpoint(files, folder_)) {
    add(folder_);
    return;
  }
  places_.push_back(folder_);
  consider_all_in(folder_);
  sort_by_age();
  follow_state_file();
  if (entries_.empty()) enter_subfolders_of_saves();
  follow_trainer_state();
  mark_guesses();
}

void ForeignListing::sort_by_age() {
  // A Trainer leaves its final model beside the folders of its saves.
  const bool has_saves = std::ranges::any_of(entries_, &Entry::is_trainer_save);
  const auto likely_order = [&](const Entry& entry) {
    const int preference = entry.preference();
    return std::tuple(has_saves && preference > 0, entry.info.step.value_or(-1), entry.relevance,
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
    latest->relevance = Relevance::model;
    std::rotate(latest, latest + 1, entries_.end());
  } else if (entries_.empty() && name != state->latest) {
    const Path elsewhere = folder_ / state->latest;
    consider(elsewhere.string() + ".index");
    if (entries_.empty() && is_file(*files_, elsewhere)) consider(elsewhere);
    for (Entry& entry : entries_) entry.is_declared = true;
  } else {
    lost_latest_ = name;
  }
}

/// Each save records the best so far, so the newest whole one knows the run's.
void ForeignListing::follow_trainer_state() {
  const auto newest = std::find_if(entries_.rbegin(), entries_.rend(), [](const Entry& entry) {
    return entry.info.damage.empty() && entry.is_trainer_save();
  });
  if (newest == entries_.rend()) return;
  const auto state = read_trainer_state(*files_, newest->info.path);
  const auto* best = find_scalar<std::string>(state, "trainer_state/best_model_checkpoint");
  for (Entry& entry : entries_) {
    if (best == nullptr || entry.info.path.filename() != last_name_in(*best)) continue;
    entry.info.best = true;
    if (const auto* metric = find_scalar<double>(state, "trainer_state/best_metric"))
      entry.info.metric = *metric;
  }
}

void ForeignListing::mark_guesses() {
  const Relevance relevance = top_relevance();
  const Entry* before = nullptr;
  for (Entry& entry : entries_) {
    if (entry.relevance != relevance) continue;
    entry.info.order_is_guess = before != nullptr && !entry.is_declared &&
                                !before->is_copy_of(entry) &&
                                !std::is_lt(compare_ages(before->age, entry.age));
    before = &entry;
  }
}

ForeignListing::Relevance ForeignListing::top_relevance() const {
  return entries_.empty() ? Relevance::model
                          : std::ranges::max_element(entries_, {}, &Entry::relevance)->relevance;
}

std::vector<CheckpointInfo> ForeignListing::all() const {
  std::vector<CheckpointInfo> infos;
  infos.reserve(entries_.size());
  for (const Entry& entry : entries_) infos.push_back(entry.info);
  return infos;
}

std::vector<CheckpointInfo> ForeignListing::candidates(bool prefer_best) const {
  const Relevance relevance = top_relevance();
  std::vector<CheckpointInfo> infos;
  bool has_whole = false;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    if (entry->relevance != relevance) continue;
    if (entry->io_error && !has_whole) std::rethrow_exception(entry->io_error);
    has_whole = has_whole || entry->info.damage.empty();
    infos.push_back(entry->info);
  }
  // A Trainer's final model is the one that it was told to end with.
  if (prefer_best && !infos.empty() &&
      model_preference(infos.front().path.filename().string()) == 0) {
    std::stable_partition(infos.begin(), infos.end(), [](const auto& info) { return info.best; });
  }
  return infos;
}

}  // namespace cairnn::ckpt
