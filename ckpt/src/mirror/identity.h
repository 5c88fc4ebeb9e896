// What ties a run folder to its mirror: a file of the same name in both, with the run's random id.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "files/held_files.h"
#include "read/catalog.h"

namespace cairnn::ckpt {

inline constexpr const char* kIdentityName = "cairnn-mirror.json";

struct Identity {
  std::string run;

  // The rest are in the run folder only.

  /// The run went back over these steps, and the mirror has yet to follow.
  struct Rewind {
    std::int64_t from, to;
    bool operator==(const Rewind&) const = default;
  };
  std::optional<Rewind> rewind;
  /// The seal of the checkpoint that an empty folder fetched. While that is still its latest, the
  /// run may be a stranger's.
  std::string unclaimed;

  bool has_abandoned(const Stored& stored) const {
    return rewind && !stored.save.adopted && stored.step() > rewind->to &&
           stored.step() <= rewind->from;
  }

  /// Nothing if the text is no identity. Throws InputError for a later version.
  static std::optional<Identity> parse(std::string_view text);
  std::string text() const;
};

std::string random_id();

/// A run folder's own. It is kept up even by a manager that has no mirror, since the next one may
/// have. Any thread may use it.
class IdentityFile {
 public:
  explicit IdentityFile(std::shared_ptr<HeldFiles> run) : run_(std::move(run)) {}

  std::optional<Identity> get();
  void set(const Identity& identity);
  /// The folder is to hold another run, which the old one's mirror must not take for its own.
  void forget();
  void note_rewind(Identity::Rewind rewind);
  void note_followed(const Identity::Rewind& rewind);

 private:
  Path path() const { return run_->folder() / kIdentityName; }

  std::shared_ptr<HeldFiles> run_;
  std::recursive_mutex mutex_;
};

}  // namespace cairnn::ckpt
