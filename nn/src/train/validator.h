#pragma once

#include <functional>
#include <optional>

#include "train/step/learner.h"

namespace cairnn::train {

/// Scores a learner's values on a source whose streams are divided among the replicas.
class Validator {
 public:
  Validator(Learner& learner, BatchSource& source);

  /// All replicas call it, and get the same. Returns nothing if a signal asked any of them to stop,
  /// and then `stop_signal` is that signal, or if `should_stop` came to hold on any.
  std::optional<Metrics> run(int& stop_signal, const std::function<bool()>& should_stop);
  /// The names that run() gives, with nothing counted.
  const Metrics& blank() const { return blank_; }

 private:
  const ReplicaGroup& replicas_;
  Evaluator evaluator_;
  bool has_streams_;
  Metrics blank_;
};

/// The loss of the trained values on one batch, for when no later step or validation will show
/// whether they are sound.
Mean probe_loss(Learner& learner);

}  // namespace cairnn::train
