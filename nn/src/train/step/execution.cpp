#include "train/step/execution.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "cairnn/core/phrase.h"
#include "cairnn/core/precision.h"

namespace cairnn::train {
namespace {

std::string list_plans(const std::vector<RnnChoice>& plans) {
  std::string text;
  for (const RnnChoice& plan : plans) {
    text +=
        fmt::format("{}{} {}", text.empty() ? "" : ", ", plan.algorithm, name_of(plan.precision));
  }
  return plans.empty() ? "none" : text;
}

}  // namespace

Execution Execution::of(Learner& learner) {
  const Device& device = learner.device();
  const ReplicaGroup& replicas = learner.replicas();
  const bool captured = !replicas.any(device.capture_has_failed());
  Execution found{.rnn_plans = learner.runner().recorder().rnn_plans(),
                  .graphs = captured && device.can_capture()};
  const std::vector<std::string> plans = replicas.all_gather(list_plans(found.rnn_plans));
  found.lines.push_back(fmt::format("rnn_plans: {}; graphs: {}", plans[0], found.graphs));
  for (int rank = 1; rank < replicas.size(); ++rank) {
    if (plans[rank] == plans[0]) continue;
    found.lines.push_back(fmt::format("replica {} has other plans: {}", rank, plans[rank]));
  }
  if (std::ranges::any_of(found.rnn_plans, &RnnChoice::would_gain_from_tf32)) {
    found.lines.push_back(spelled(
        "fp32 leaves this GPU's tensor cores idle, and the model is wide enough to use them: try "
        "`precision` tf32, which is how PyTorch runs such layers"));
  }
  return found;
}

std::vector<std::string> device_warnings(const Device& device, const ReplicaGroup& replicas) {
  std::string mine;
  for (const std::string& warning : device.warnings()) mine += warning + '\0';
  const std::vector<std::string> all = replicas.all_gather(mine);
  std::set<std::string> seen;
  std::vector<std::string> warnings;
  for (int rank = 0; rank < replicas.size(); ++rank) {
    std::istringstream theirs(all[rank]);
    for (std::string warning; std::getline(theirs, warning, '\0');) {
      if (!seen.insert(warning).second) continue;
      warnings.push_back((rank == 0 ? "" : fmt::format("replica {}: ", rank)) + warning);
    }
  }
  return warnings;
}

}  // namespace cairnn::train
