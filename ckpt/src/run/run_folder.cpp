// Saving into a run folder, and what it keeps. Recovery is in run_recovery.cpp.
//
// Invariant: a checkpoint is pruned only once enough confirmed ones that are newer, or better, are
// durable, and a recent one only once it has been linked into the best list if it belongs there.

#include "run/run_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "base/names.h"

namespace cairnn::ckpt {
namespace {

/// While a run saves, the state file lists no more than these, unless it is told to keep more.
constexpr int kListedWhileSaving = 100;

std::shared_ptr<HeldFiles> make_and_hold(FileSystem& files, const Path& folder) {
  make_dirs(files, folder);
  return std::make_shared<HeldFiles>(files, folder);
}

const Retention& checked_retention(const Retention& retention) {
  if (retention.latest < 0 || retention.best < 0) {
    throw InputError("the number of checkpoints to keep cannot be negative");
  }
  return retention;
}

/// Path::filename allocates, and each save looks at every name.
std::string_view last_name(const Path& path) {
  const std::string_view text = path.native();
  return text.substr(text.rfind('/') + 1);
}

template <typename List>
auto find_by_name(List& list, const Path& path) {
  return std::ranges::find(list, last_name(path), [](auto& one) { return last_name(one.path); });
}

}  // namespace

RunFolder::RunFolder(FileSystem& files, const Path& run, const Retention& retention, Warn warn)
    : retention_(checked_retention(retention)),
      held_(make_and_hold(files, run)),
      files_(*held_),
      run_(run),
      warn_(std::move(warn)),
      indexes_(files_, run) {
  take_lock();
  for (const std::string_view name : {kRecentFolder, kBestFolder}) {
    make_dirs(files_, run_ / name);
    held_->hold_subfolder(run_ / name);
  }
  take_in(retention_.better);
}

void RunFolder::take_in(Better better) {
  const Better own = std::exchange(retention_.better, better);
  lists_are_stale_ = true;
  refresh();
  try_to("update the best checkpoints", [&] { fill_best(); });
  update_indexes();
  retention_.better = own;
  if (own != better) lists_are_stale_ = true;
}

Holdings RunFolder::holdings() {
  refresh();
  Holdings holdings{recent_, best_, false, retention_, confirmed_};
  for (auto* list : {&holdings.recent, &holdings.best}) {
    if (std::erase_if(*list, [](const Stored& one) { return !one.damage.empty(); }) > 0) {
      holdings.has_damaged = true;
    }
  }
  return holdings;
}

void RunFolder::take_lock() {
  const Path file = run_ / kLockName;
  try {
    lock_ = retry_stale([&] { return files_.lock(file); });
  } catch (const IoError& error) {
    const int code = error.code();
    if (code == EWOULDBLOCK) {
      throw LockedError(fmt::format(
          "{} is locked: another process is writing to it; stop that one, or use another folder",
          run_.string()));
    }
    if (code != ENOLCK && code != ENOSYS && code != ENOTSUP && code != EINVAL) throw;
    emit(warn_,
         fmt::format("{}; nothing keeps a second writer out of {}", error.what(), run_.string()));
  }
  held_->hold_lock(file);
}

void RunFolder::set_retention(const Retention& retention) {
  retention_ = checked_retention(retention);
  lists_are_stale_ = true;
}

void RunFolder::change(const std::function<void()>& action) {
  try {
    refresh();
    action();
  } catch (...) {
    lists_are_stale_ = true;
    // A folder that is deleted under us shows first as some file that is missing.
    held_->check();
    throw;
  }
}

void RunFolder::try_to(const char* what, const std::function<void()>& action) {
  try {
    change(action);
  } catch (const std::exception& error) {
    emit(warn_, fmt::format("could not {} of {}: {}", what, run_.string(), error.what()));
  }
}

Path RunFolder::target_of(const SaveOptions& options) const {
  return run_ / (options.adopted ? kBestFolder : kRecentFolder) / checkpoint_name(options.step);
}

std::uint64_t RunFolder::stage(const Snapshot& snapshot, const SaveOptions& options) {
  change([&] {
    notice_removed_best();
    staged_ = {.path = target_of(options),
               .save = {options.step, options.metric, retention_.better, false,
                        options.keep_forever, options.adopted, options.features},
               .in_best = options.adopted};
    SaveInfo& save = staged_.save;
    save.ranked = staged_.competes() && (options.adopted || beats_given_score(staged_));
    const auto earlier = find_recent(options.step);
    if (!options.adopted && earlier != recent_.end()) {
      save.keep_forever = save.keep_forever || earlier->save.keep_forever;
      if (!save.metric) {
        save.metric = earlier->save.metric;
        save.ranked = earlier->save.ranked;
      }
    }
    if (options.adopted && !deserves_best(staged_)) {
      staged_.path.clear();
      return;
    }
    if (options.must_be_latest) refuse_unless_latest();
    if (!options.adopted) refuse_superseded(earlier != recent_.end());
    staged_.bytes = stage_snapshot(files_, snapshot, save, staged_.path);
  });
  return staged_.bytes;
}

std::vector<Stored>::iterator RunFolder::find_recent(std::int64_t step) {
  // Most saves are of a new step, and most others of the last one.
  if (step > highest_name_) return recent_.end();
  const std::string name = checkpoint_name(step);
  const auto found = std::find_if(recent_.rbegin(), recent_.rend(),
                                  [&](const Stored& one) { return last_name(one.path) == name; });
  return found == recent_.rend() ? recent_.end() : std::prev(found.base());
}

void RunFolder::refuse_unless_latest() const {
  const std::int64_t step = staged_.save.step;
  for (const auto* list : {&recent_, &best_}) {
    const auto later = std::ranges::find_if(*list, [&](const Stored& one) {
      return one.step() > step && one.damage.empty() && !one.save.adopted;
    });
    if (later == list->end()) continue;
    throw InputError(fmt::format(
        "{0} already has step {1}. Restore the run to go on with it, or call rewind({2}) first, "
        "which sets the later checkpoints aside, or use another folder",
        run_.string(), later->step(), step));
  }
}

void RunFolder::refuse_superseded(bool saved_before) const {
  if (retention_.latest == 0 || staged_.save.keep_forever) return;
  const std::int64_t step = staged_.save.step;
  int newer = 0;
  for (auto one = recent_.rbegin(); one != recent_.rend() && one->step() > step; ++one) {
    // Unconfirmed ones, as all are after a restart, only put the loss off. But a checkpoint that is
    // still kept may be saved again, such as with its score.
    if (one->damage.empty() && (!saved_before || one->step() <= confirmed_)) ++newer;
  }
  if (newer < retention_.latest || deserves_best(staged_)) return;
  throw InputError(fmt::format(
      "step {0} would be pruned at once: {1} keeps its latest {2}, and has checkpoints up to step "
      "{3}. To go on from an earlier step, call rewind({0}) first, which sets the later ones aside",
      step, run_.string(), retention_.latest, recent_.back().step()));
}

void RunFolder::publish_staged() {
  if (!staged_.path.empty()) change([&] { publish_and_list(staged_); });
}

Path RunFolder::tidy_after(const SaveOptions& options) {
  if (!options.adopted) {
    // Should this fail, the save does, and nothing is pruned: the best may exist only here.
    change([&] { fill_best(options.metric ? std::optional(options.step) : std::nullopt); });
    if (!options.provisional) confirmed_ = std::max(confirmed_, options.step);
  }
  prune();
  const bool is_best_alone = options.adopted || find_recent(options.step) == recent_.end();
  return run_ / (is_best_alone ? kBestFolder : kRecentFolder) / checkpoint_name(options.step);
}

void RunFolder::close() {
  // After a failure the lists may name what is not there.
  if (!indexes_are_behind_ || lists_are_stale_ || held_->lost()) return;
  try_to("complete the indexes", [&] { update_indexes(); });
}

bool RunFolder::confirm(std::int64_t step) {
  if (step <= confirmed_) return false;
  confirmed_ = step;
  prune();
  return true;
}

bool RunFolder::beats_given_score(const Stored& stored) const {
  if (!retention_.score_to_beat) return true;
  const double score = *stored.save.metric;
  return retention_.better == Better::lower ? !(score >= *retention_.score_to_beat)
                                            : !(score <= *retention_.score_to_beat);
}

bool RunFolder::deserves_best(const Stored& stored) const {
  if (!stored.save.ranked || !stored.competes()) return false;
  const auto namesake = find_by_name(best_, stored.path);
  if (namesake != best_.end()) {
    const bool same_run = !namesake->save.adopted && !stored.save.adopted;
    if (namesake->save.metric == stored.save.metric) return false;
    if (same_run && namesake->damage.empty()) return true;
    if (!outranks(stored, *namesake, retention_.better)) return false;
  }
  const auto above = std::ranges::count_if(
      best_, [&](const Stored& other) { return outranks(other, stored, retention_.better); });
  return above < retention_.best;
}

void RunFolder::publish_and_list(Stored stored) {
  publish(files_, stored.path, warn_);
  std::vector<Stored>& list = stored.in_best ? best_ : recent_;
  const std::int64_t named = step_of(last_name(stored.path)).value();
  const auto earlier = stored.in_best ? find_by_name(list, stored.path) : find_recent(named);
  if (earlier != list.end()) list.erase(earlier);
  if (!stored.in_best) highest_name_ = std::max(highest_name_, named);
  const auto before = [&](const Stored& a, const Stored& b) {
    return stored.in_best ? outranks(a, b, retention_.better) : a.step() < b.step();
  };
  const auto place = std::upper_bound(list.begin(), list.end(), stored, before);
  list.insert(place, std::move(stored));
}

std::vector<const Stored*> RunFolder::contenders(std::span<const Stored> candidates,
                                                 std::optional<std::int64_t> just_saved) const {
  std::unordered_map<std::string_view, std::optional<double>> listed;
  for (const Stored& one : best_) listed.emplace(last_name(one.path), one.save.metric);
  const auto may_enter = [&](const Stored& one) {
    const auto namesake = listed.find(last_name(one.path));
    if (namesake != listed.end()) {
      return one.step() == just_saved || namesake->second != one.save.metric;
    }
    return retention_.best > 0 && (std::ssize(best_) < retention_.best ||
                                   !outranks(best_[retention_.best - 1], one, retention_.better));
  };
  std::vector<const Stored*> found;
  for (const Stored& one : candidates) {
    if (one.save.ranked && one.competes() && beats_given_score(one) && may_enter(one)) {
      found.push_back(&one);
    }
  }
  std::ranges::sort(found, [&](auto* a, auto* b) { return outranks(*a, *b, retention_.better); });
  return found;
}

void RunFolder::fill_best(std::optional<std::int64_t> just_saved) {
  if (best_is_filled_ && !just_saved) return;
  std::span<const Stored> candidates = recent_;
  // The others have been weighed, unless a listed score is about to change and so make room.
  if (best_is_filled_ && find_by_name(best_, checkpoint_name(*just_saved)) == best_.end()) {
    const auto saved = find_recent(*just_saved);
    candidates = {saved, saved == recent_.end() ? saved : saved + 1};
  }
  const auto listed_already = [&](const Stored& one) {
    const auto namesake = find_by_name(best_, one.path);
    return namesake != best_.end() && !namesake->save.adopted;
  };
  bool rescored = false;
  for (const Stored* one : contenders(candidates, just_saved)) {
    const bool fresh = one->step() == just_saved;
    // A step that is saved again with its score is linked again, for its newer side files.
    if (!deserves_best(*one) && !(fresh && listed_already(*one))) continue;
    std::string damage;
    if (!fresh && !open_whole(*one, ReplicaLoss::tolerated, damage)) continue;
    rescored = rescored || (fresh && listed_already(*one));
    Stored copy = *one;
    copy.path = run_ / kBestFolder / one->path.filename();
    copy.in_best = true;
    stage_copy(files_, one->path, copy.path);
    publish_and_list(std::move(copy));
  }
  // The others were weighed against the score that has now gone.
  best_is_filled_ = !rescored;
}

void RunFolder::prune() {
  try_to("prune the checkpoints", [&] {
    fill_best();
    std::reverse(recent_.begin(), recent_.end());
    const std::vector<Path> old = take_surplus(recent_, retention_.latest, confirmed_);
    std::reverse(recent_.begin(), recent_.end());
    const std::vector<Path> beaten = take_surplus(best_, retention_.best, confirmed_);
    // The indexes never name what is gone.
    update_indexes(Listed::newest);
    delete_checkpoints(files_, old, warn_);
    delete_checkpoints(files_, beaten, warn_);
  });
}

void RunFolder::update_indexes(Listed listed) {
  const std::size_t most =
      listed == Listed::all ? recent_.size() : std::max(kListedWhileSaving, retention_.latest);
  try {
    indexes_.update(std::span(recent_).last(std::min(most, recent_.size())), best_);
    if (listed == Listed::all) indexes_.flush_log();
    indexes_are_behind_ = most < recent_.size() || indexes_.log_is_behind();
  } catch (const Error& error) {
    emit(warn_, fmt::format("could not update the indexes of {}: {}", run_.string(), error.what()));
  }
}

std::optional<CheckpointInfo> RunFolder::latest() {
  refresh();
  for (const Stored& stored : resume_order(recent_, best_)) {
    if (!stored.damage.empty()) continue;
    CheckpointInfo info = stored.info();
    const auto namesake = find_by_name(best_, stored.path);
    info.best = namesake != best_.end() && !namesake->save.adopted;
    return info;
  }
  return std::nullopt;
}

std::vector<CheckpointInfo> RunFolder::best() {
  refresh();
  std::vector<CheckpointInfo> infos;
  for (const Stored& stored : best_) {
    if (stored.competes() && std::ssize(infos) < retention_.best) infos.push_back(stored.info());
  }
  return infos;
}

void RunFolder::adopt_best(const Reader& checkpoint, double score) {
  if (checkpoint.format() != "cairnn") {
    throw InputError(checkpoint.path().string() + " is foreign; load it, and save it as adopted");
  }
  checkpoint.verify(ReplicaLoss::tolerated);
  change([&] {
    const std::int64_t step = checkpoint.step().value_or(0);
    const Stored stored{
        .path = target_of({.step = step, .adopted = true}),
        .save = {step, score, retention_.better, true, false, true, checkpoint.features()},
        .bytes = Source::of(checkpoint).contents().bytes,
        .in_best = true};
    if (!deserves_best(stored)) return;
    stage_copy(files_, checkpoint.path(), stored.path, stored.save);
    publish_and_list(stored);
  });
  prune();
}

}  // namespace cairnn::ckpt
