#pragma once

#include <map>
#include <memory>
#include <string>

#include "cairnn/core/rnn_plan.h"
#include "context.h"

namespace cairnn::cuda {

/// Makes plans, and remembers which of cuDNN's algorithms each shape got. The shape decides which
/// is tried, and the standard one is the fallback. Nothing is timed: a race could end differently
/// on two replicas or in two runs, and each algorithm rounds in its own way.
class RnnPlanner {
 public:
  /// `tuning` is an earlier result of tuning(); what cannot be read in it is ignored.
  RnnPlanner(Context& context, const std::string& tuning);

  std::unique_ptr<RnnPlan> make(const RnnSpec& spec);
  /// Words of the form shape=algorithm.
  std::string tuning() const;

 private:
  Context& context_;
  bool only_standard_;
  std::map<std::string, cudnnRNNAlgo_t> chosen_;
};

}  // namespace cairnn::cuda
