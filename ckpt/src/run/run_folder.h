#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "files/held_files.h"
#include "read/catalog.h"
#include "run/holdings.h"
#include "run/indexes.h"
#include "write/commit.h"

namespace cairnn::ckpt {

/// The locked folders of a run, and the lists of what is in them. One thread at a time uses it.
class RunFolder {
 public:
  RunFolder(FileSystem& files, const Path& run, const Retention& retention, Warn warn);

  // These read nothing that changes, so any thread may call them.
  const std::shared_ptr<HeldFiles>& held_files() const { return held_; }
  Path target_of(const SaveOptions& options) const;

  // The steps of a save, in order.
  std::uint64_t stage(const Snapshot& snapshot, const SaveOptions& options);
  void publish_staged();
  /// Returns where the checkpoint is kept.
  Path tidy_after(const SaveOptions& options);

  /// Returns whether that is news. Failures only get a warning, and the next save tries again.
  bool confirm(std::int64_t step);
  /// Lists the checkpoints that have come from elsewhere, whose scores improve this way.
  void take_in(Better better);
  Holdings holdings();
  /// Completes the indexes. Failures only get a warning.
  void close();

  // As Manager's.
  void set_retention(const Retention& retention);
  std::optional<Reader> open_latest(ReplicaLoss replica_loss);
  std::optional<Reader> open_best();
  std::optional<CheckpointInfo> latest();
  std::vector<CheckpointInfo> best();
  void adopt_best(const Reader& checkpoint, double score);
  void rewind(std::int64_t step);
  void discard_all();

 private:
  void take_lock();
  /// Reads the lists from the disk if a failure or a start has left them stale.
  void refresh();
  /// People move a best checkpoint out to keep it. Its place must be filled before more is pruned.
  void notice_removed_best();
  void clear_leftovers(const Path& folder);
  /// Runs a change, and leaves the lists stale if it fails.
  void change(const std::function<void()>& action);
  /// For upkeep, whose failure loses nothing.
  void try_to(const char* what, const std::function<void()>& action);

  /// The end, if no recent checkpoint has the name of this step.
  std::vector<Stored>::iterator find_recent(std::int64_t step);
  void refuse_unless_latest() const;
  /// Throws InputError if the staged save would be acknowledged, and then be kept nowhere.
  void refuse_superseded(bool saved_before) const;
  bool beats_given_score(const Stored& stored) const;
  bool deserves_best(const Stored& stored) const;
  void publish_and_list(Stored stored);
  /// The candidates that might change the best list, best first, found in one pass.
  std::vector<const Stored*> contenders(std::span<const Stored> candidates,
                                        std::optional<std::int64_t> just_saved) const;
  /// Links into the best list the recent checkpoints that belong there.
  void fill_best(std::optional<std::int64_t> just_saved = {});
  void prune();
  enum class Listed { all, newest };
  void update_indexes(Listed listed = Listed::all);

  /// Nothing if it is damaged, with the cause in `damage`.
  std::optional<Reader> open_whole(const Stored& stored, ReplicaLoss replica_loss,
                                   std::string& damage) const;
  Path set_aside(const Stored& stored, const std::string& suffix);
  void set_damaged_aside(const Stored& stored, const std::string& damage);

  Retention retention_;
  const std::shared_ptr<HeldFiles> held_;
  FileSystem& files_;  ///< `held_`, through which all goes
  const Path run_;
  Warn warn_;
  std::shared_ptr<void> lock_;
  Indexes indexes_;

  std::vector<Stored> recent_;      ///< oldest first
  std::vector<Stored> best_;        ///< best first
  std::int64_t highest_name_ = -1;  ///< no name in `recent_` has a higher step
  bool lists_are_stale_ = true;
  bool best_is_filled_ = false;
  bool indexes_are_behind_ = false;
  std::int64_t confirmed_ = -1;
  Stored staged_;
};

}  // namespace cairnn::ckpt
