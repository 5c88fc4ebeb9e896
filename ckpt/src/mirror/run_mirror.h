#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "mirror/fetch.h"
#include "mirror/follower.h"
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

  /// Fetches what is better than `latest`, which is nothing if all in the run folder are damaged.
  /// Returns whether there was any.
  bool mend(const std::optional<Reader>& latest, ReplicaLoss replica_loss);
  /// Before a rewind: a folder that came from the mirror lacks the older checkpoints.
  void fetch_up_to(std::int64_t step);

  enum class News { none, change, save };
  /// The mirror is not changed before the first call of this.
  void follow(News news = News::none);

  // As Manager's.
  void wait();
  bool is_unclaimed();
  bool undo_fetch();
  void discard_all();

 private:
  /// Lets no warning through once the manager has gone.
  struct Voice {
    std::mutex mutex;
    Warn warn;
    bool is_silenced = false;
  };

  void open(bool for_discard);
  void look_at_mirror(const Holdings& holdings, bool must_answer);
  void refuse_fresh_start() const;
  void require_right_to_discard(const Survey& survey);
  Survey survey_within(Duration time) const;
  std::optional<Fetched> fetch(Survey& survey, const Wanted& wanted);
  std::string lack(const std::string& cause) const;
  const std::string& name() const { return link_->destination.name(); }
  std::string folder() const { return link_->run->folder(); }

  RunFolder& run_;
  const Duration timeout_;
  const std::function<void()> poll_;
  /// Its deleter silences it, also if the constructor throws.
  std::shared_ptr<Voice> voice_;
  std::shared_ptr<const MirrorLink> link_;
  std::optional<Survey> survey_;    ///< from the start, until the follower changes the mirror
  std::optional<Fetched> arrival_;  ///< what the start brought into an empty folder
  bool has_changed_ = false;
  std::optional<Follower> follower_;
};

}  // namespace cairnn::ckpt
