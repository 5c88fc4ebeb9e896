#pragma once

#include <functional>
#include <optional>

#include "train/step/learner.h"

namespace cairnn::train {

/// Scores a learner's weights on a source whose streams are divided among the replicas.
class Validator {
 public:
  Validator(Learner& learner, const Model& model, BatchSource& source);

  /// All replicas call it, and get the same. Returns nothing if a signal asked any of them to stop,
  /// and then `stop_signal` is that signal, or if `is_pointless` came to hold on any.
  std::optional<Score> run(int& stop_signal, const std::function<bool()>& is_pointless);

 private:
  const ReplicaGroup& replicas_;
  std::optional<Evaluator> evaluator_;  // absent on a replica that gets no stream
};

}  // namespace cairnn::train
