#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cairnn/ckpt/held_folder.h"
#include "cairnn/ckpt/mirror.h"
#include "cairnn/ckpt/reader.h"
#include "cairnn/ckpt/restore.h"
#include "cairnn/ckpt/writer.h"

namespace cairnn::ckpt {

/// What a run keeps.
struct Retention {
  int latest = 5;  ///< 0 keeps all
  int best = 1;    ///< 0 keeps no best list
  Better better = Better::lower;
  /// Only a better score enters the best list.
  std::optional<double> score_to_beat;
};

/// The one writer of a run folder's save_model/ and best_model/. Nothing is pruned until its
/// successor is durable, and foreign checkpoints there are left alone. One thread drives it.
///
/// It holds the three folders themselves, not their paths. If one is deleted, moved or replaced,
/// it changes nothing more, and saves and the calls that look at the run give FolderLostError.
class Manager {
 public:
  /// Makes the folders, takes the lock (or throws LockedError), clears what an interrupted save
  /// left, and rebuilds the indexes. It prunes nothing.
  explicit Manager(const Path& run_folder, const Retention& retention = {},
                   WriterOptions options = {});
  /// With a mirror, to which a thread copies each durable checkpoint. If the mirror has a later
  /// step than the folder, that and its best checkpoints are fetched and verified first. Throws
  /// InputError for another run's mirror, and MirrorError if the folder has no checkpoint and the
  /// mirror cannot be reached.
  Manager(const Path& run_folder, const Retention& retention, WriterOptions options,
          const MirrorOptions& mirror);
  /// Finishes the pending saves. The mirror gets one more try, whose failure is only a warning.
  ~Manager();

  /// The run folder, for the program's own files there. It is lost when the manager's hold is.
  HeldFolder folder() const;

  /// As Writer's.
  void reserve(const Plan& plan);
  /// As Writer's, into save_model/model-<step>. A second save of a step safely replaces the first,
  /// inheriting `keep_forever` and, if it has none, the metric. A NaN is never best, and of equal
  /// scores the earlier is the better. The save fails with InputError if newer checkpoints would
  /// rotate it away at once and the best list would not keep it: call `rewind` first.
  Ticket save(const Plan& plan, SaveOptions options);
  /// Declares the checkpoints up to `step` good, so that they may rotate older ones away. It does
  /// not block. A save that is not provisional confirms its own step.
  void confirm(std::int64_t step);
  std::vector<SaveResult> poll();
  void wait();

  // Each of the rest first waits for the pending saves.

  /// Applies from the next save on.
  void set_retention(const Retention& retention);

  /// The newest whole checkpoint of either folder, verified; nothing if the run has none. Damaged
  /// ones that are newer, or in the best list, are set aside with a warning. If all are damaged it
  /// throws DamagedError and moves nothing. Only `strict` minds a bad replica file.
  std::optional<Reader> open_latest(RestoreMode mode = RestoreMode::backup);
  /// Likewise the best whole checkpoint; nothing if there is none.
  std::optional<Reader> open_best();

  std::optional<CheckpointInfo> latest();
  /// The best first.
  std::vector<CheckpointInfo> best();

  /// Links or copies another run's checkpoint into the best list, as SaveOptions::adopted says.
  /// For a foreign one, load it and save it with that flag.
  void adopt_best(const Reader& checkpoint, double score);
  /// Sets aside the checkpoints after `step`, and takes the best list and its log back to it.
  void rewind(std::int64_t step);
  /// Deletes this library's checkpoints and indexes from the run and its mirror, and nothing else.
  /// Throws InputError if the run is unclaimed.
  void discard_all();

  /// Returns once the mirror, if there is one, has the latest and the best checkpoints and those
  /// kept for ever. Throws MirrorError if it does not within its timeout.
  void wait_for_mirror();
  /// Whether the run came from the mirror into an empty folder, and has not saved here since. It
  /// may then be another program's, whose mirror a save would take over.
  bool is_unclaimed();
  /// If so, and it was this manager that fetched it, deletes it again. Returns whether it did.
  bool undo_fetch();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cairnn::ckpt
