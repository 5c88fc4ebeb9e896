#pragma once

#include <string>
#include <vector>

#include "train/step/learner.h"

namespace cairnn::train {

/// How a run's steps really run, which is known once the first has been queued.
struct Execution {
  /// All replicas call it together.
  static Execution of(Learner& learner);

  std::vector<RnnChoice> rnn_plans;  ///< this replica's
  bool graphs = false;               ///< whether every replica replays its steps as graphs
  /// For people: those two, the plans of each replica that chose others, and any advice.
  std::vector<std::string> lines;
};

/// Every replica's Device::warnings, with none repeated. All call it together.
std::vector<std::string> device_warnings(const Device& device, const ReplicaGroup& replicas);

}  // namespace cairnn::train
