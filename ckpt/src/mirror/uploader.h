#pragma once

#include <functional>
#include <memory>
#include <set>

#include "mirror/link.h"
#include "mirror/survey.h"
#include "run/holdings.h"

namespace cairnn::ckpt {

/// Changes a mirror so that it holds what the run folder does. One thread uses it.
class Uploader {
 public:
  /// Gives the run folder's lists as they are at that moment.
  using Lists = std::function<std::shared_ptr<const Holdings>()>;

  /// `damaged` are the copies that a fetch has proved so, by name, each with its seal.
  Uploader(std::shared_ptr<const MirrorLink> link, Lists lists, FileTexts damaged,
           std::stop_token stop);

  /// Sends the newest checkpoint, the companions, the best and those kept for ever, and then
  /// prunes. Returns false if the newest left the run folder before it could be read.
  bool secure();
  /// After that, sends one of the other recent checkpoints. Returns false if none is lacking.
  bool fill_in();
  /// The next call looks at the mirror afresh. It must follow any failure.
  void forget() { survey_.reset(); }

  /// Clears what a killed uploader left in a run folder.
  static void clear_outbox(HeldFiles& run);

 private:
  class Outbox;

  void connect();
  bool has_nothing_to_add() const;
  void claim();
  void note_whether_saved(bool has_checkpoint);
  bool is_mirrored(const Stored& local) const;
  /// Returns false if it has left the run folder.
  bool send(const Stored& local);
  void store(const Outbox& outbox, const Stored& local);
  void duplicate(const std::string& twin, const std::string& name, bool in_best);
  FileTexts read_companions() const;
  void send_companions();

  void follow_rewind();
  void prune(const Holdings& lists);
  void remove(const std::string& name);
  void set_aside(const std::string& name, std::string_view reason);

  const std::shared_ptr<const MirrorLink> link_;
  const Lists lists_;
  const std::stop_token stop_;
  const std::string token_ = random_id() + '\n';
  FileTexts damaged_;
  std::unique_ptr<Remote> remote_;
  std::optional<Survey> survey_;
  bool has_claimed_ = false;
  bool has_warned_of_pruning_ = false;
  /// What spoils one item must not keep the others from the mirror, so it is thrown after them.
  std::exception_ptr setback_;
  std::optional<std::int64_t> companions_step_;  ///< they were sent after this step's save
  std::map<std::string, std::uint32_t> companion_checksums_;  ///< as they were sent
  std::set<std::string> own_file_names_;  ///< all that this run's checkpoints are known to have
};

/// Deletes every checkpoint of a mirror, and empties the companions at its top.
void empty_mirror(Remote& remote, const Survey& survey);

}  // namespace cairnn::ckpt
