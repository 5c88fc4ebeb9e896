#pragma once

#include <memory>
#include <string>

#include "cairnn/lm/settings.h"
#include "logs/console.h"
#include "train/state/run_store.h"
#include "train/step/replica_group.h"

namespace cairnn::lm {

/// Opens the run folder before all else, since the run that the settings mean may be only in the
/// mirror. `replicas` must outlive the store.
std::unique_ptr<train::RunStore> open_with_mirror(const Settings& asked, const std::string& folder,
                                                  const train::ReplicaGroup& replicas,
                                                  bool handle_signals, logs::Console& console);

}  // namespace cairnn::lm
