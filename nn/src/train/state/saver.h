#pragma once

// Invariant: a checkpoint never rotates an older one away until its weights have given a finite
// loss, in a validation or a later step. So a run that diverges still has a good one to go on from.

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "train/state/run_store.h"
#include "train/state/state_graph.h"

namespace cairnn::train {

/// What a client adds to each checkpoint.
struct Annotations {  // NOLINT(bugprone-exception-escape): JSON moves without throwing
  std::map<std::string, std::string> side_files;
  nlohmann::ordered_json record;  ///< keys for record.json
  std::vector<std::string> features;
};

/// Saves a run. All replicas call it alike; only rank 0, which has the store, writes.
class Saver {
 public:
  /// `store` is null on the other ranks. `tunings` are the devices', by rank.
  Saver(Learner& learner, Progress& progress, RunStore* store, Annotations annotations,
        std::vector<std::string> tunings);

  /// `options` needs no step or side files. Returns the milliseconds that training stood still.
  double save(ckpt::SaveOptions options, const Metrics& unlogged);
  /// The state after `step` has given a finite loss, so its checkpoint may replace older ones.
  void confirm(std::int64_t step);
  /// Sets aside the checkpoints that were never confirmed.
  void drop_unconfirmed();

 private:
  Learner& learner_;
  Progress& progress_;
  RunStore* store_;
  Annotations annotations_;
  std::vector<std::string> tunings_;
  std::vector<std::size_t> carried_bytes_;
  /// Carried state changes during the forward pass, so snapshots read this copy of all replicas'.
  Array staged_;
  std::optional<StateGraph> graph_;
  std::optional<ckpt::Plan> plan_;
  std::int64_t confirmed_step_;
  std::int64_t saved_step_;
};

}  // namespace cairnn::train
