// Nothing says whether two files in a folder are two checkpoints or two parts of one. The
// invariant: a file is passed over in silence only if there is evidence that it is an older save of
// the one taken, or that it holds no tensors.

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/names.h"
#include "foreign/folders/joined_source.h"
#include "foreign/folders/unread_files.h"
#include "foreign/formats.h"
#include "foreign/listing/listing.h"

namespace cairnn::ckpt {
namespace {

/// A model is of little use without the vocabulary that was pickled beside it.
std::optional<std::string> damage_to_pickle(FileSystem& files, const Path& path) {
  try {
    if (path.extension() == ".pkl" && is_file(files, path))
      refuse_unreadable(open_file(files, path), path);
  } catch (const DamagedError& error) {
    return error.what();
  } catch (const Error&) {
    return {};
  }
  return {};
}

}  // namespace

std::vector<CheckpointInfo> ForeignListing::unread() const {
  std::vector<CheckpointInfo> infos;
  for (const Path& place : places_) {
    for (const LeftOut& one : unlisted_in(place, nullptr)) {
      const Path path = folder_ / one.name;
      const std::optional<std::string> damage = damage_to_pickle(*files_, path);
      infos.push_back(
          {.path = path, .damage = damage.value_or(one.reason), .other_format = !damage});
    }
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
    const bool is_peer = other->relevance == taken.relevance;
    const Entry& newest = *newest_of_series.emplace(other->age.series, &*other).first->second;
    if (std::is_lt(age) && (!is_peer || std::is_lt(compare_ages(other->age, newest.age)))) continue;
    // A newer one that was not taken is damaged, which the caller has said, or is not the best.
    if (is_peer && std::is_gt(age) && &*other > &taken) continue;
    if (!rival && is_peer && !std::is_lt(age) && !other->is_copy_of(taken)) rival = &*other;
    if (other->is_trainer_save()) continue;  // it is no part of another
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
    const bool is_apart = taken != nullptr && (std::is_lt(compare_ages(age, taken->age)) ||
                                               (taken->is_trainer_save() && age.counters.empty()));
    if (is_apart || !may_hold_tensors(*files_, place / name) || is_ours_or_gone(place / name)) {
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
  if (taken == entries_.end() || path == folder_) return chosen;
  if (!lost_latest_.empty()) {
    emit(warn,
         fmt::format("{} calls {} the latest, but that is not there; taking {}",
                     (folder_ / kStateName).string(), lost_latest_, path.filename().string()));
  }
  // A model under one of the fixed names has its folder to itself.
  const bool owns_folder = !taken->is_declared && taken->preference() > 0;
  const Path home = parent_of(path);
  std::vector<LeftOut> others;
  if (!taken->is_declared) others = not_older_than(*taken, warn);
  for (const Path& place : places_) {
    if (taken->is_declared || (place == home ? owns_folder : place != folder_)) continue;
    std::ranges::copy(unlisted_in(place, &*taken), std::back_inserter(others));
  }
  // Programs keep their vocabulary and settings once for all their saves.
  std::vector<std::string> pickles = names_in(*files_, folder_);
  std::erase_if(pickles, [&](const std::string& name) {
    return owns_folder || !name.ends_with(".pkl") || !is_plain_file_name(name) ||
           !counters_in_name(name).empty() || may_hold_tensors(*files_, folder_ / name) ||
           !is_file(*files_, folder_ / name);
  });
  if (others.empty() && pickles.empty() && !owns_folder) return chosen;
  JoinedSource joined(*files_, chosen->contents().path);
  joined.add_whole(std::move(chosen));
  joined.leave_out(others);
  for (const std::string& name : pickles) joined.add_side_file(folder_ / name);
  if (owns_folder) {
    if (home == folder_) joined.leave_out(without_tensors_);
    joined.add_rest_of(home, listed_names_.at(home));
  }
  return std::move(joined).finish();
}

}  // namespace cairnn::ckpt
