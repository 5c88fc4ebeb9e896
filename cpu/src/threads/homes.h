#pragma once

// Which thread updates which weights. An update that ran where it liked would move each weight, and
// its gradient, from the core that has it to another and back, which for a small model takes as
// long as a third of the step.
//
// Invariant: a claim is advice. Each weight is in exactly one task's ranges, whatever is claimed.

#include <map>
#include <span>
#include <vector>

#include "base/matrix.h"

namespace cairnn::cpu {

/// Weights that one task of a team uses, and makes the gradients of.
struct Home {
  const float* first;
  Index count;
  int task;

  bool operator==(const Home&) const = default;
};

class Homes {
 public:
  /// The weights in a block have one home.
  static constexpr Index kBlock = 512;

  /// Replaces what that claimant has claimed before.
  void claim(const void* claimant, std::span<const Home> homes);
  void release(const void* claimant);

  /// For each of `tasks`, its ranges of those weights. Blocks that nobody claims are shared evenly.
  /// The result is valid until the next call.
  std::span<const std::vector<Range>> divide(const float* weights, Index count, int tasks);

 private:
  std::map<const void*, std::vector<Home>> claims_;
  /// By the arguments that gave them, since several models may take turns on one device.
  std::vector<std::pair<Home, std::vector<std::vector<Range>>>> divisions_;
};

}  // namespace cairnn::cpu
