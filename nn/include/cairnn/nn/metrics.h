#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cairnn/ckpt/reader.h"

namespace cairnn {

/// A mean, kept as a sum and a count so that batches and replicas of any size add up rightly.
struct Mean {
  double sum = 0;
  double count = 0;

  /// NaN if nothing was counted.
  double value() const { return sum / count; }
  Mean& operator+=(const Mean& other) { return *this = {sum + other.sum, count + other.count}; }
};

/// By name: "loss", and those that the model reports with Tape::metric.
using Metrics = std::map<std::string, Mean, std::less<>>;

/// A metric that follows from the others, as a root mean square does from a mean square. It is
/// computed for the training curves too.
struct DerivedMetric {
  std::string name;
  std::function<double(const Metrics&)> compute;
};

struct MetricOptions {
  /// The validation metric that picks the best checkpoint, and that patience and the plateau
  /// schedule watch. It cannot change once a run has a best. Left empty, it is the run's own, or
  /// else the loss, which a model with no other metric reports as a perplexity.
  std::string best;
  ckpt::Better better = ckpt::Better::lower;  ///< for `best`, if that is given
  std::vector<DerivedMetric> derived;
  /// What the loss counts. Speed is logged as "<unit>_per_second".
  std::string unit = "predictions";
};

}  // namespace cairnn
