#include "sim/capture.h"

#include <algorithm>
#include <queue>
#include <utility>

namespace cairnn::sim {

void Capture::add(Work work, Frontier& frontier) {
  double start = 0;
  for (const std::size_t earlier : frontier) start = std::max(start, nodes_[earlier].finish);
  const double finish = start + work.duration;
  nodes_.push_back({std::move(work), std::exchange(frontier, {nodes_.size()}), finish});
}

bool Capture::ends_in(const Frontier& frontier) const {
  Frontier reached = frontier;
  for (std::size_t node = nodes_.size(); node-- > 0;) {
    if (!reached.contains(node)) return false;
    reached.insert(nodes_[node].after.begin(), nodes_[node].after.end());
  }
  return true;
}

Replay Capture::replay() const {
  std::vector<std::vector<std::size_t>> followers(nodes_.size());
  std::vector<std::size_t> awaited(nodes_.size());
  std::priority_queue<std::size_t> ready;
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    for (const std::size_t earlier : nodes_[node].after) followers[earlier].push_back(node);
    awaited[node] = nodes_[node].after.size();
    if (awaited[node] == 0) ready.push(node);
  }
  Replay found;
  while (!ready.empty()) {
    const std::size_t node = ready.top();
    ready.pop();
    found.work.push_back(nodes_[node].work);
    found.duration = std::max(found.duration, nodes_[node].finish);
    for (const std::size_t later : followers[node]) {
      if (--awaited[later] == 0) ready.push(later);
    }
  }
  return found;
}

}  // namespace cairnn::sim
