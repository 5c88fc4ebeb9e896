#pragma once

#include <cstddef>
#include <set>
#include <vector>

#include "sim/work.h"

namespace cairnn::sim {

/// A graph's work, in an order that its edges allow, and the length of its longest path.
struct Replay {
  std::vector<Work> work;
  double duration = 0;
};

/// A graph that is being recorded, from one stream or several.
class Capture {
 public:
  /// The nodes that a stream's next work, or a wait for an event, comes after.
  using Frontier = std::set<std::size_t>;

  /// Moves the frontier to the new node.
  void add(Work work, Frontier& frontier);
  /// Whether all nodes lead to the frontier.
  bool ends_in(const Frontier& frontier) const;
  /// Of the nodes that are ready, the one recorded last runs first, so that a missing edge shows.
  Replay replay() const;

  bool broken = false;
  bool ended = false;

 private:
  struct Node {
    Work work;
    Frontier after;
    double finish = 0;
  };

  std::vector<Node> nodes_;
};

}  // namespace cairnn::sim
