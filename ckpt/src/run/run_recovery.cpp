// How a run folder gets over interruptions and damage. The disk is the truth: after a start or a
// failure, what a killed writer left is cleared away and the lists are read again.
//
// Invariant: a checkpoint is acted on as damaged only once a read has proved it, never for an I/O
// error. Then it is renamed and not deleted, and a run with nothing whole never passes for new.

#include <fmt/core.h>

#include <algorithm>

#include "base/names.h"
#include "run/run_folder.h"

namespace cairnn::ckpt {

void RunFolder::refresh() {
  held_->check();
  if (!lists_are_stale_) return;
  for (const std::string_view name : {kRecentFolder, kBestFolder}) {
    // A killed process may have left renames that are visible but not yet durable.
    sync_folder(files_, run_ / name);
    clear_leftovers(run_ / name);
  }
  sync_folder(files_, run_);
  recent_ = scan_folder(files_, run_ / kRecentFolder, Names::managed);
  best_ = scan_folder(files_, run_ / kBestFolder, Names::managed);
  for (const Stored& stored : recent_) {
    highest_name_ = std::max(highest_name_, step_of(stored.path.filename().native()).value_or(-1));
  }
  for (Stored& stored : best_) stored.in_best = true;
  std::ranges::sort(best_, [&](auto& a, auto& b) { return outranks(a, b, retention_.better); });
  lists_are_stale_ = false;
  best_is_filled_ = false;
}

void RunFolder::notice_removed_best() {
  for (const Stored& stored : best_) {
    if (!is_absent(files_, stored.path)) continue;
    held_->check();
    emit(warn_,
         fmt::format(
             "the best checkpoint {} was removed; the best of those that are left takes its place",
             stored.path.string()));
    lists_are_stale_ = true;
  }
  refresh();
}

void RunFolder::clear_leftovers(const Path& folder) {
  for (const std::string& name : names_in(files_, folder)) {
    const auto replaced = owner_of_sibling(name, kReplacedSuffix);
    if (replaced && step_of(*replaced)) settle_replaced(files_, folder / *replaced, warn_);
    auto owner = owner_of_sibling(name, kStagingSuffix);
    if (!owner) owner = owner_of_sibling(name, kTrashSuffix);
    if (!owner) continue;
    try {
      const std::string checkpoint = owner->substr(0, owner->find('.'));
      if (step_of(checkpoint)) empty_trash(files_, folder / name, folder / checkpoint, warn_);
      if (*owner == kStateName || *owner == kTopName || *owner == kLogName) {
        remove_file(files_, folder / name);
      }
    } catch (const IoError& error) {
      emit(warn_, error.what());
    }
  }
}

std::optional<Reader> RunFolder::open_whole(const Stored& stored, ReplicaLoss replica_loss,
                                            std::string& damage) const {
  try {
    // A reader may outlive the manager, and opens a file again if its handle goes stale.
    const auto delete_before_files = [files = held_](Source* source) { delete source; };
    Reader reader =
        Source::reader_of({open_native(files_, stored.path).release(), delete_before_files});
    reader.verify(replica_loss);
    return reader;
  } catch (const DamagedError& error) {
    damage = error.what();
    return std::nullopt;
  }
}

Path RunFolder::set_aside(const Stored& stored, const std::string& suffix) {
  const Path from = stored.path;
  Path to = move_aside(files_, from, from.string() + suffix);
  std::erase_if(stored.in_best ? best_ : recent_,
                [&](const Stored& one) { return one.path == from; });
  best_is_filled_ = false;
  sync_folder(files_, from.parent_path());
  return to;
}

void RunFolder::set_damaged_aside(const Stored& stored, const std::string& damage) {
  const Path aside = set_aside(stored, ".damaged");
  emit(warn_, fmt::format("the checkpoint {} is damaged, and is set aside as {}: {}",
                          stored.path.string(), aside.filename().string(), damage));
}

std::optional<Reader> RunFolder::open_latest(ReplicaLoss replica_loss) {
  // The caller may have cause to think that the disk has changed.
  lists_are_stale_ = true;
  refresh();
  std::optional<Reader> chosen;
  std::vector<std::pair<Stored, std::string>> damaged;
  std::string damage;
  for (const Stored& stored : resume_order(recent_, best_)) {
    chosen = open_whole(stored, replica_loss, damage);
    if (chosen) break;
    damaged.emplace_back(stored, damage);
  }
  if (!chosen && damaged.empty()) return std::nullopt;
  if (!chosen) {
    throw DamagedError(
        fmt::format("every checkpoint in {} is damaged ({}); bring back a copy, or start anew in "
                    "another folder",
                    run_.string(), damaged.front().second));
  }
  // The best score must be that of a checkpoint that can be read, and only its weights matter.
  for (const Stored& stored : best_) {
    const bool seen = stored.path == chosen->path() || std::ranges::any_of(damaged, [&](auto& one) {
                        return one.first.path == stored.path;
                      });
    if (!seen && !open_whole(stored, ReplicaLoss::tolerated, damage))
      damaged.emplace_back(stored, damage);
  }
  if (damaged.empty()) return chosen;

  // Every read has succeeded, so only proven damage is acted on.
  change([&] {
    for (const auto& [stored, cause] : damaged) set_damaged_aside(stored, cause);
  });
  confirmed_ = std::min(confirmed_, *chosen->step());
  try_to("correct the best checkpoints", [&] {
    indexes_.trim_log([&](std::int64_t step) { return step > *chosen->step(); });
    fill_best();
  });
  update_indexes();
  return chosen;
}

std::optional<Reader> RunFolder::open_best() {
  std::optional<Reader> chosen;
  change([&] { notice_removed_best(); });
  try_to("update the best checkpoints", [&] { fill_best(); });
  change([&] {
    while (!chosen && !best_.empty()) {
      const Stored stored = best_.front();
      std::string damage;
      chosen = open_whole(stored, ReplicaLoss::tolerated, damage);
      if (chosen) break;
      // The run's last checkpoint stays, damaged or not, so that the run is not taken for new.
      if (recent_.empty() && best_.size() == 1) throw DamagedError(damage);
      set_damaged_aside(stored, damage);
      fill_best();
    }
  });
  update_indexes();
  return chosen;
}

void RunFolder::rewind(std::int64_t step) {
  change([&] {
    for (const Stored& stored : resume_order(recent_, best_)) {
      if (stored.step() > step) set_aside(stored, ".abandoned");
    }
    confirmed_ = std::min(confirmed_, step);
    indexes_.trim_log([&](std::int64_t logged) { return logged > step; });
    fill_best();
  });
  update_indexes();
}

void RunFolder::discard_all() {
  change([&] {
    const bool had_best = !best_.empty();
    // The oldest go first, so that an interrupted discard does not pass for an earlier run.
    std::vector<Stored> stored = resume_order(recent_, {});
    stored.insert(stored.end(), best_.begin(), best_.end());
    for (auto one = stored.rbegin(); one != stored.rend(); ++one) {
      if (is_native(files_, one->path)) {
        delete_checkpoints(files_, {one->path}, warn_);
      } else {
        set_aside(*one, ".damaged");
      }
    }
    recent_.clear();
    best_.clear();
    confirmed_ = -1;
    if (had_best) indexes_.trim_log([](std::int64_t) { return true; });
    indexes_.update({}, {});
  });
}

}  // namespace cairnn::ckpt
