#pragma once

#include <vector>

#include "mirror/link.h"
#include "mirror/survey.h"

namespace cairnn::ckpt {

struct Fetched {
  SaveInfo latest;
  std::vector<Path> companions;
};

/// Brings into the run folder the mirror's newest whole checkpoint, its best ones and the
/// companions, unless it has none after the step `newer_than`. Each is verified before it gets its
/// name. What proves damaged is warned of, and marked so in `survey`. The mirror is not changed.
std::optional<Fetched> fetch_run(const MirrorLink& link, Survey& survey, std::int64_t newer_than,
                                 ReplicaLoss replica_loss);

}  // namespace cairnn::ckpt
