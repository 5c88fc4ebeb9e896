#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cairnn/core/precision.h"

namespace cairnn::cuda {

enum class RnnAlgorithm {
  standard,          ///< cuDNN's: launches for each time step, with a call's layers side by side
  persistent,        ///< cuDNN's: one launch a layer, with the weights spread over the chip
  persistent_small,  ///< cuDNN's: likewise, with all the weights in each multiprocessor
  wavefront,         ///< the standard one, with each layer on a stream of its own
  stepwise,          ///< ours: launches for each time step
  resident,          ///< ours: one launch a layer, with all the weights in each multiprocessor
};

constexpr bool is_cudnns(RnnAlgorithm algorithm) {
  return algorithm != RnnAlgorithm::stepwise && algorithm != RnnAlgorithm::resident;
}

inline constexpr std::array<std::string_view, 6> kAlgorithmNames = {
    "standard", "persistent", "persistent_small", "wavefront", "stepwise", "resident"};

inline std::string_view name_of(RnnAlgorithm algorithm) {
  return kAlgorithmNames.at(static_cast<std::size_t>(algorithm));
}

inline std::optional<RnnAlgorithm> algorithm_named(std::string_view name) {
  const auto found = std::ranges::find(kAlgorithmNames, name);
  if (found == kAlgorithmNames.end()) return std::nullopt;
  return static_cast<RnnAlgorithm>(found - kAlgorithmNames.begin());
}

/// One way to run a stack.
struct RnnMethod {
  RnnAlgorithm algorithm = RnnAlgorithm::standard;
  Precision precision = Precision::fp32;
  /// A wavefront cuts time into this many parts, so that a layer need not wait for all of the one
  /// below.
  std::int64_t chunks = 1;

  /// As checkpoints record it for a run in `run_precision`: "persistent:tf32", "wavefront:8".
  std::string name(Precision run_precision) const {
    std::string text(name_of(algorithm));
    if (precision != run_precision) text.append(":").append(cairnn::name_of(precision));
    if (chunks > 1) text.append(":").append(std::to_string(chunks));
    return text;
  }
};

}  // namespace cairnn::cuda
