#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "mirror/follower.h"
#include "mirror/survey.h"
#include "run/run_folder.h"

namespace cairnn::ckpt {

/// A Manager's dealings with its mirror. They go with the RunFolder: one thread at a time.
class RunMirror {
 public:
  /// Refuses another run's mirror, and fetches the run if the mirror is ahead of the folder.
  RunMirror(RunFolder& run, std::shared_ptr<IdentityFile> identity, FileSystem& files,
            const MirrorOptions& options, Warn warn);
  /// Gives the last copy one try, unless it was awaited.
  ~RunMirror();

  /// For a run folder with damage: fetches what is newer than `step`. Returns whether it did.
  bool mend(std::int64_t step, ReplicaLoss replica_loss);
  /// The mirror is not changed before the first call of this.
  void follow(bool is_new_save = false);

  // As Manager's.
  void wait(const std::function<void()>& poll);
  bool undo_fetch();
  void discard_all();

 private:
  /// Lets no warning through once the manager has gone.
  struct Voice {
    std::mutex mutex;
    Warn warn;
    bool is_silenced = false;
  };

  void open();
  Survey survey_within(Duration time) const;
  bool fetch(std::int64_t newer_than, ReplicaLoss replica_loss);
  std::string lack(const std::string& cause) const;
  const std::string& name() const { return link_->destination.name(); }

  RunFolder& run_;
  const Duration timeout_;
  /// Its deleter silences it, also if the constructor throws.
  std::shared_ptr<Voice> voice_;
  std::shared_ptr<const MirrorLink> link_;
  std::optional<Survey> survey_;  ///< from the start, until the follower changes the mirror
  /// The companions that came with the run, if it came into an empty folder.
  std::optional<std::vector<Path>> fetched_;
  std::optional<Follower> follower_;
};

}  // namespace cairnn::ckpt
