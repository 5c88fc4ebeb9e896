#pragma once

#include <memory>
#include <string>

#include "mirror/errand.h"
#include "mirror/link.h"
#include "run/holdings.h"

namespace cairnn::ckpt {

/// The thread that runs an Uploader whenever the run folder has changed, and again after a failure.
/// Its calls come from one thread at a time.
class Follower {
 public:
  /// `damaged` is as Uploader's.
  Follower(std::shared_ptr<const MirrorLink> link, FileTexts damaged);

  /// It never waits for the mirror.
  void follow(Holdings holdings, bool is_new_save);

  enum class Patience { one_try, until_timeout };
  /// Waits until a fresh look at the mirror finds all that matters there. Returns what has kept
  /// that from happening, or nothing.
  std::string await(Duration timeout, Patience patience, const std::function<void()>& poll = {});
  bool was_awaited() const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  Errand<void> thread_;
};

}  // namespace cairnn::ckpt
