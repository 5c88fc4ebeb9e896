#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "mirror/link.h"
#include "mirror/survey.h"

namespace cairnn::ckpt {

/// Which of a mirror's checkpoints are of use.
struct Wanted {
  std::int64_t first_step = 0;
  std::int64_t last_step = std::numeric_limits<std::int64_t>::max();
  ReplicaLoss replica_loss = ReplicaLoss::tolerated;
  bool with_companions = false;
};

struct Fetched {
  SaveInfo latest;
  std::vector<Path> companions;
};

/// Brings into the run folder the newest whole checkpoint that is wanted, if there is one, and the
/// best ones up to it. Each is verified before it gets its name. What proves damaged is warned of,
/// and marked so in `survey`. The mirror is not changed. `poll` is as MirrorOptions'.
std::optional<Fetched> fetch_run(const std::shared_ptr<const MirrorLink>& link, Survey& survey,
                                 const Wanted& wanted, const std::function<void()>& poll);

}  // namespace cairnn::ckpt
