#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "cairnn/core/rnn_plan.h"
#include "cairnn/core/trial_data.h"
#include "rnn/method.h"
#include "runtime/context.h"

namespace cairnn::cuda {

/// One problem of a plan's shape, the same in every process, on which methods are checked and
/// timed. cuDNN accepts persistent algorithms for sizes that they cannot run, and each size has
/// kernels of its own, so the check on opening the GPU does not vouch for them.
class RnnTrial {
 public:
  struct Outcome {
    RnnMethod method;
    /// Empty if it ran, repeated its bits, and gave the results of the baseline in strict
    /// fp32.
    std::string fault;
    bool captured = false;
    /// Of a pass as training or scoring runs it: from a graph, if it was captured.
    double milliseconds = std::numeric_limits<double>::infinity();
  };

  /// Throws DeviceError if even the baseline fails. `spec` must outlive it.
  RnnTrial(Context& context, const RnnSpec& spec);

  /// Its time is the least of that many replays. One is enough to see if it repeats its bits.
  Outcome examine(const RnnMethod& method, int replays);

 private:
  /// All that is kept of a pass's results, since a copy can take gigabytes of the host's memory.
  struct Summary {
    std::vector<std::size_t> hashes;
    double error = 0;  ///< the largest relative_error of a tensor
  };

  void add_layer(const RnnSpec& layer);
  Tensor output(const Shape& shape) { return outputs_.emplace_back(data_.tensor(shape)); }
  void reset();
  void run(RnnPlan& plan, RnnPass& pass);
  double fastest_of(int replays, const std::function<void()>& replay);
  Summary summarise();

  Context& context_;
  const RnnSpec& spec_;
  TrialData data_;
  std::vector<Tensor> outputs_;
  RnnCall call_;
  RnnGradients gradients_;
  RnnState first_;
  std::vector<RnnWeights> weights_, weight_gradients_;
  std::vector<std::vector<float>> expected_;
};

}  // namespace cairnn::cuda
