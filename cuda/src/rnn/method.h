#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cairnn/core/rnn_plan.h"

namespace cairnn::cuda {

enum class RnnAlgorithm {
  standard,          ///< cuDNN's: launches for each time step, with a call's layers side by side
  persistent,        ///< cuDNN's: one launch a layer, with the weights spread over the chip
  persistent_small,  ///< cuDNN's: likewise, with all the weights in each multiprocessor
  wavefront,         ///< the standard one, with each layer on a stream of its own
};

std::string_view name_of(RnnAlgorithm algorithm);
std::optional<RnnAlgorithm> algorithm_named(std::string_view name);

/// One way to run a stack with cuDNN.
struct RnnMethod {
  RnnAlgorithm algorithm = RnnAlgorithm::standard;
  Precision precision = Precision::fp32;
  /// A wavefront cuts time into this many parts, so that a layer need not wait for all of the one
  /// below.
  std::int64_t chunks = 1;

  /// As checkpoints record it for a run in `run_precision`: "persistent:tf32", "wavefront:8".
  std::string name(Precision run_precision) const;
};

/// The methods that are worth a trial. The first is the standard algorithm, which always applies.
std::vector<RnnMethod> candidate_methods(const RnnSpec& spec, Precision run_precision);

}  // namespace cairnn::cuda
