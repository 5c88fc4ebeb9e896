#include "train/validator.h"

#include <algorithm>
#include <cstring>

#include "train/signals.h"

namespace cairnn::train {
namespace {

// Replicas meet this often, so that one with little or nothing to score never waits past the
// deadline, and a stop reaches them all.
constexpr std::int64_t kBatchesBetweenMeetings = 16;

template <class T>
std::vector<T> gather_values(const ReplicaGroup& replicas, const T& mine) {
  std::vector<T> all;
  for (const std::string& bytes :
       replicas.all_gather({reinterpret_cast<const char*>(&mine), sizeof mine})) {
    std::memcpy(&all.emplace_back(), bytes.data(), sizeof mine);
  }
  return all;
}

}  // namespace

Validator::Validator(Learner& learner, const Model& model, BatchSource& source)
    : replicas_(learner.replicas()) {
  const StreamRange mine = replicas_.share(source.streams());
  if (mine.count == 0) return;
  evaluator_.emplace(learner.device(), model, learner.layout(), learner.scored_weights(), source,
                     mine);
}

std::optional<Score> Validator::run(int& stop_signal, const std::function<bool()>& is_pointless) {
  struct Status {
    Score score;
    std::int64_t batches_left = 0;
    std::int64_t signal = 0;
    std::int64_t pointless = 0;
  };
  if (evaluator_) evaluator_->start();
  for (;;) {
    Status mine;
    if (evaluator_) {
      mine.batches_left = evaluator_->advance(kBatchesBetweenMeetings);
      mine.score = evaluator_->score();
    }
    mine.signal = SignalScope::stop_signal();
    mine.pointless = is_pointless() ? 1 : 0;
    Status all;
    for (const Status& each : gather_values(replicas_, mine)) {
      all.score.loss_sum += each.score.loss_sum;
      all.score.predictions += each.score.predictions;
      all.batches_left += each.batches_left;
      all.signal = std::max(all.signal, each.signal);
      all.pointless += each.pointless;
    }
    if (all.signal != 0) stop_signal = static_cast<int>(all.signal);
    if (all.batches_left == 0) return all.score;
    if (all.signal != 0 || all.pointless != 0) return std::nullopt;
  }
}

}  // namespace cairnn::train
